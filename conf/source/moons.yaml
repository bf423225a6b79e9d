# Two interleaved half circles, in 2-D.
name: moons
_target_: driftwork.problems.data.sources.Moons
rows: 20000
