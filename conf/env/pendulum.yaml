# Swing a weak pendulum up and hold it there: Gymnasium's Pendulum-v1.
name: pendulum
_target_: driftwork.problems.environments.sources.PendulumTask
gravity: 10.0
