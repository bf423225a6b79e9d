# A CUDA GPU if there is one, and otherwise the CPU. Under torchrun, all that it has started.
name: auto
precision: auto  # 32, 64 or bf16-mixed; auto: 32, but 64 for your own function if it takes that
threads: null    # CPU threads for each rank; null: torch's choice, shared among the ranks
devices: null    # ranks on each node; null: as torchrun or srun says, or else as the name does
nodes: null      # more than one needs torchrun or srun
compile: false   # torch.compile the networks; on a CPU it needs a C++ compiler
graphs: false    # replay rollouts and agents' updates as CUDA graphs; not yet run on a GPU
