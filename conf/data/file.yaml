# Your CSV, Parquet, Feather, .npy, .npz or text file, or a folder of images: data.path=FILE.
name: file
_target_: driftwork.problems.data.sources.File
path: ???
condition: null     # columns to condition on: a name, or a list such as [species,year]
ignore: null        # columns to leave out
weight: null        # for a transport: a column of weights
categorical: null   # columns to model as categories, whatever they hold
continuous: null    # numeric columns to model as numbers, however few their values
held_out: 0.15      # the share of the rows for stopping, and as many for testing; 5,000 at most
group: true         # keep a row's copies with it when holding out, unless chance explains them
decimal: null       # tables: "." or ",", needed only if the file is ambiguous
encoding: null      # of text, such as cp1252, where the detected one is wrong
header: null        # tables: whether the first row holds names; null: by its look
key: null           # .npz: the array to use; null: x, or the only one with rows
size: null          # images: crop to a square and resize to this many pixels
tokens: characters  # text, for masked_diffusion: or words
length: null        # text: tokens in a sequence; null: the longest line, up to 128
