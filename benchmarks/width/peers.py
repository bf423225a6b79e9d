"""Runs one peer: NAME SIZE SECONDS GOAL. It prints its label, and its error against its seconds.

A peer is a generator. It yields once its imports and data are ready, which starts the clock, and
then after each stretch of work: nothing, or a function that scores it while the clock stands still.
"""

import importlib
import json
import sys
import time
import warnings

name, size, budget, goal = sys.argv[1], int(sys.argv[2]), *map(float, sys.argv[3:])
warnings.simplefilter("ignore")
home = (
    "jax"
    if "blackjax" in name
    else "learners"
    if name[:3] in ("zuk", "tex", "sb3") or name == "torchcfm"
    else "solvers"
)
peer = getattr(importlib.import_module(f"peer_{home}"), name)
work = peer(size)
next(work)
curve, seconds, started = [], 0.0, time.perf_counter()
for score in work:
    seconds += time.perf_counter() - started
    # Scoring can cost more than the work, so it comes at every further 15% of the time.
    if not curve or seconds > min(1.15 * curve[-1][0], budget):
        curve.append((seconds, float(score()) if score else 0.0))
        if score and (curve[-1][1] <= goal or seconds > budget):
            break
    started = time.perf_counter()
print(json.dumps([peer.__doc__.split(":")[0], curve]))
