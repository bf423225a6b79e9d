# A Gaussian that relaxes in a harmonic well. Its flow is known exactly.
name: ornstein_uhlenbeck
_target_: driftwork.problems.functionals.OrnsteinUhlenbeck
dim: 1
stiffness: 1.0
attraction: 0.0  # of a spring between any two particles
temperature: 1.0
mean: 2.0        # of the Gaussian that it starts from
std: 0.5
horizon: 2.0
