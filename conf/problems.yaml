# For each kind of problem: what it is, the class through which runs handle it,
# the model it gets by default, and the demo problem.
target:
  what: a density
  _target_: driftwork.runs.density.case.DensityCase
  model: smc
  demo: logistic
data:
  what: samples
  _target_: driftwork.runs.data.case.DataCase
  model: flow_matching
  demo: penguins
