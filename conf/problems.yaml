# For each kind of problem: what it is, the model it gets by default, and the demo problem.
target:
  what: a density
  model: smc
  demo: logistic
