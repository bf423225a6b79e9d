# @package _global_
# Interacting particles with noise: the McKean-Vlasov process.
steps: 2000
model:
  name: mean_field
  _target_: driftwork.methods.gradient_flows.mean_field.MeanField
  _problem_: functional
  particles: 2048
  partners: 32  # each particle meets twice as many others in a step; half the particles or more: all
