# A CUDA GPU if there is one, and otherwise the CPU.
name: auto
precision: auto  # 32 or 64; auto: float32, but float64 for your own function if it takes that
threads: null    # CPU threads; null: torch's choice
devices: 1
nodes: 1
compile: false
