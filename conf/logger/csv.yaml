# Only metrics.csv, which every run writes.
name: csv
