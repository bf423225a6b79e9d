# A gridworld with a long, safe way and a short one with a toll. Its values are known.
name: warehouse
_target_: driftwork.problems.environments.warehouse.Warehouse
breakdown: 0.1  # the chance, at each step, that the episode ends
hazard: 0.01    # the toll for entering a hazard; the goal gives 1
time_limit: 100
