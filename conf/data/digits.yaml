# 1,797 handwritten digits of 8 × 8 pixels, with the column label.
name: digits
_target_: driftwork.problems.data.sources.Digits
condition: null  # columns to condition on
ignore: null     # columns to leave out
