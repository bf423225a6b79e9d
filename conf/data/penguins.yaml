# 344 penguins: four measurements, species, island, sex and year.
name: penguins
_target_: driftwork.problems.data.sources.Penguins
condition: null  # columns to condition on
ignore: null     # columns to leave out
