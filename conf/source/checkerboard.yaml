# Uniform on the black squares of a 4 × 4 board.
name: checkerboard
_target_: driftwork.problems.data.sources.Checkerboard
rows: 20000
