# A standard normal, with as many columns as the data.
name: gaussian
_target_: driftwork.problems.data.snapshots.StandardNormal
rows: 2000
