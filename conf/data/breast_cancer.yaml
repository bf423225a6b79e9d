# 569 breast masses: 30 measurements and a label.
name: breast_cancer
_target_: driftwork.problems.data.sources.BreastCancer
condition: null  # columns to condition on
ignore: null     # columns to leave out
