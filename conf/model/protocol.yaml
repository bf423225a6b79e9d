# @package _global_
# The protocol that takes the least work, as a table.
steps: 20       # of the direct optimisation
model:
  name: protocol
  _target_: driftwork.methods.thermodynamics.protocol.Protocol
  _problem_: system
  _task_: driftwork.tasks.driven.task.DrivenTask
  _demo_: trap
  method: both  # geodesic of the friction, direct optimisation, or the one and then the other
  knots: 10     # of the protocol that is optimised
  chains: null  # at each setting at which the friction is measured; null: 3072 over the knobs squared
  paths: 20000  # on which a protocol is scored
