# Your CSV, Parquet, Feather, .npy or .npz file of starting points: source.path=FILE.
name: file
_target_: driftwork.problems.data.snapshots.SourceFile
path: ???
weight: null        # a column of weights
ignore: null        # columns to leave out
standardise: false  # divide each column of both sets by its spread; the cost and ε are then in those units
decimal: null       # tables: "." or ",", needed only if the file is ambiguous
encoding: null      # of text, such as cp1252, where the detected one is wrong
header: null        # tables: whether the first row holds names; null: by its look
key: null           # .npz: the array to use; null: x, or the only one with rows
