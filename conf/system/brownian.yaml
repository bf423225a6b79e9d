# Brownian motion, and the event that it ends above a level.
name: brownian
_target_: driftwork.problems.systems.Brownian
_model_: rare_event
level: 5.0
horizon: 1.0
time_steps: 50
