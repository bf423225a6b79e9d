# The training of a wide two-layer network, as a flow of its neurons.
name: two_layer
_target_: driftwork.problems.functionals.TwoLayer
_model_: mean_field
decay: 0.0001
temperature: 0.0001
horizon: 200.0
