# One CUDA GPU.
defaults: [auto, _self_]
name: cuda
