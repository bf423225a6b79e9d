# How a learned model is trained. An agent takes only max_time.
name: default
_target_: driftwork.core.trainer_options.TrainerOptions
accumulate_grad_batches: 1     # batches in each update
gradient_clip_val: null        # null: 1; 0: no clipping
gradient_clip_algorithm: norm  # or value
max_time: null                 # seconds of fitting, after which the run is evaluated and finishes
ema_decay: null                # of the averaged weights; null: they follow the last tenth of the steps
overlap: null                  # torch's DDP, which exchanges gradients during the backward pass; null: from a million weights
