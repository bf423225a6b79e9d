# Several CPU processes that train one model; two, unless hardware.devices says otherwise.
defaults: [auto, _self_]
name: cpu_ddp
