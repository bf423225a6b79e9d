from driftwork.cli.main import program

program()
