# Bayesian logistic regression on your CSV file, or on the breast cancer data.
name: logistic
_target_: driftwork.problems.densities.logistic.Logistic
path: null       # null: the breast cancer data
label: label     # the column with the two classes
ignore: null     # columns to leave out, such as [id,date]
missing: refuse  # or drop, to leave out rows with a missing value
na_values: null  # the words for a missing value in text columns; null: by the column's others
decimal: null    # "." or ",", needed only if the file is ambiguous
encoding: null   # of text, such as cp1252, where the detected one is wrong
prior_std: 1.0
_absent_: {na_values: [na, n/a, nan, "null", "#n/a", "?", "-"]}  # for a stored run without it
