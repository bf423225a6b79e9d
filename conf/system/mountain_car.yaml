# Rock a weak car up a hill, with the least effort.
name: mountain_car
_target_: driftwork.problems.systems.MountainCar
_model_: hjb
noise: 0.001
horizon: 999.0
time_steps: 333
