# @package _global_
# Maximum entropy: the least change of weights that gives measured averages.
steps: 12            # the most stages in which a density is tilted
model:
  name: maxent
  _target_: driftwork.methods.thermodynamics.maxent.MaxEnt
  _problem_: data
  _task_: driftwork.tasks.maxent.task.TiltTask
  _example_: {names: [body_mass_g], averages: [4400]}
  names: null        # of the quantities that were measured; null: all of them
  averages: null     # one for each name
  errors: null       # their standard errors; null or 0: meet them exactly
  measurements: null # instead of those three: a table with the columns name, average and, optionally, error
  observables: null  # FILE.py:NAME, from draws to a dict of quantities; null: the coordinates
