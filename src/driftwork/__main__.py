from driftwork.cli.main import main

raise SystemExit(main())
