# Two interleaved spirals, in 2-D.
name: spirals
_target_: driftwork.problems.data.sources.Spirals
rows: 20000
