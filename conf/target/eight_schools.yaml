# Coaching effects in eight schools: a hierarchical model, as an example of target=posterior.
name: eight_schools
_target_: driftwork.problems.densities.eight_schools.EightSchools
