# The path-integral sampler under a Huber loss. Every other setting is that of pis.
_target_: huber.HuberSampler
delta: 2.0
