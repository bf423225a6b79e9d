# Sequences of 16 tokens from a Markov chain on four states.
name: markov
_target_: driftwork.problems.data.sources.Markov
rows: 20000
_model_: masked_diffusion
