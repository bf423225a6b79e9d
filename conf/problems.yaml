# For each kind of problem: what it is, the class through which runs handle it,
# the model it gets by default, and the demo problem. Unless it is always needed,
# a fitted model is used without it. A kind may take a second group `beside` its own.
source:
  what: two sets of points
  _target_: driftwork.tasks.transport.task.TransportTask
  model: bridge
  demo: gaussian
  beside: {data: moons}
target:
  what: a density
  _target_: driftwork.tasks.densities.task.DensityTask
  model: distill
  demo: logistic
  always_needed: true
data:
  what: samples
  _target_: driftwork.tasks.data.task.DataTask
  model: flow_matching
  demo: penguins
env:
  what: an environment
  _target_: driftwork.tasks.agents.task.AgentTask
  model: sac
  demo: pendulum
  hint: A Gymnasium id is written env=gym env.id=ID.
functional:
  what: a free energy
  _target_: driftwork.tasks.functionals.task.FlowTask
  model: jko
  demo: bistable
  always_needed: true
system:
  what: a dynamical system
  _target_: driftwork.tasks.systems.task.ControlTask
  model: pisc
  demo: double_well
  always_needed: true
objective:
  what: a function to minimise
  _target_: driftwork.tasks.objectives.task.ObjectiveTask
  model: simulated_annealing
  demo: rastrigin
  always_needed: true
