# The CPU.
defaults: [auto, _self_]
name: cpu
