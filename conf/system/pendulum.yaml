# Swing up a pendulum with a weak motor.
name: pendulum
_target_: driftwork.problems.systems.Pendulum
_model_: mppi
noise: 0.01
horizon: 5.0
time_steps: 100
