# Your own environment, with no registration: env.factory=FILE.py:NAME.
name: python
_target_: driftwork.problems.environments.sources.PythonTask
factory: ???      # FILE.py:NAME, a class or a function that makes a new environment
kwargs: null      # for the factory, as in env.kwargs.mass=2.5
time_limit: null  # steps after which an episode is cut, unless it ends sooner; null: its own, or 10,000
