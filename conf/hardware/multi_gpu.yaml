# A process for each CUDA GPU, which train one model.
defaults: [auto, _self_]
name: multi_gpu
