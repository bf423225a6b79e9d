# For each kind of problem: what it is, the class through which runs handle it,
# the model it gets by default, and the demo problem. Unless it is always needed,
# a fitted model is used without it. A kind may take a second group `beside` its own.
#   implied_by      keywords of driftwork.train that choose an option of the group, if none is named
#   needs           what a user's own method must have, and the class that supplies it
#   sample_options  what `driftwork sample` takes for it
#   tables          the files that its evaluation may write, which out= must not replace
#   next            the commands that the terminal suggests when a run has ended
source:
  what: two sets of points
  _target_: driftwork.tasks.transport.task.TransportTask
  model: bridge
  demo: gaussian
  beside: {data: moons}
  sample_options: [time]
  next:
    Move more: transport {run} input=FILE time=0.5 out=moved.csv{trust}
target:
  what: a density
  _target_: driftwork.tasks.densities.task.DensityTask
  model: distill
  demo: logistic
  always_needed: true
  implied_by: {energy: python}
  needs: {LearnedSampler: [draw, assess]}
  sample_options: [refine]
  tables: [estimates.csv, multipliers.csv]
  next:
    Draw more: sample {run} n=10000 out=samples{task.formats[0]}{trust}
data:
  what: samples
  _target_: driftwork.tasks.data.task.DataTask
  model: flow_matching
  demo: penguins
  needs: {Generative: [takes_tokens]}
  sample_options: [condition, guidance, reward, solver, solver_steps]
  tables: [couplings.csv, multipliers.csv, weights.csv]
  next:
    Draw more: sample {run} n=1000 out=samples{task.formats[0]}{trust}
env:
  what: an environment
  _target_: driftwork.tasks.agents.task.AgentTask
  model: sac
  demo: pendulum
  hint: A Gymnasium id is written env=gym env.id=ID.
  next:
    Deploy: export {run} out=policy.pt2
    Test more: eval {run} n=1000{trust}{secrets}
functional:
  what: a free energy
  _target_: driftwork.tasks.functionals.task.FlowTask
  model: jko
  demo: bistable
  always_needed: true
  sample_options: [time]
  tables: [moments.csv]
  next:
    Draw more: sample {run} n=1000 out=samples{task.formats[0]}{trust}
system:
  what: a dynamical system
  _target_: driftwork.tasks.systems.task.ControlTask
  model: pisc
  demo: double_well
  always_needed: true
  tables: [extremal.csv, friction.csv, geodesic.csv, multipliers.csv, protocol.csv, work.csv]
  next:
    Draw more: sample {run} n=100 out=samples{task.formats[0]}{trust}
objective:
  what: a function to minimise
  _target_: driftwork.tasks.objectives.task.ObjectiveTask
  model: simulated_annealing
  demo: rastrigin
  always_needed: true
  tables: [minima.csv]
