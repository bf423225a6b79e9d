# Between two wells of the Müller-Brown surface, in 2-D.
name: muller_brown
_target_: driftwork.problems.systems.MullerBrown
noise: 0.3
horizon: 1.5
time_steps: 150
