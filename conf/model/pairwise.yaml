# @package _global_
# The pairwise spin model of maximum entropy, for binary data.
model:
  name: pairwise
  _target_: driftwork.methods.thermodynamics.pairwise.Pairwise
  _problem_: data
  _task_: driftwork.tasks.maxent.task.TiltTask
  _demo_: spins
  prior_std: 2.0  # of each field and coupling, which keeps them finite
