# Any environment that is registered with Gymnasium: env.id=Pendulum-v1.
name: gym
_target_: driftwork.problems.environments.sources.Registered
id: ???           # or MODULE:ID, to import the package that registers it
kwargs: null      # for its constructor, as in env.kwargs.g=9.81
time_limit: null  # steps after which an episode is cut; null: its own
