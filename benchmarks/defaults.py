"""Where a default run's time goes: the fit, the evaluation, and the plots with the report."""

import sys
import tempfile
from pathlib import Path

from common import row, run_command

RUNS = [
    "model=distill", "target=funnel", "target=gmm25", "target=dw4", "model=pis", "model=smc",
    "model=ais", "model=importance", "model=mcmc", "model=gaussian_vi", "model=svgd",
    "data=penguins", "data=moons", "data=digits", "data=markov", "data=spins", "env=pendulum",
    "model=q_learning", "model=bridge", "model=bridge_matching", "model=sinkhorn",
    "model=exact_transport", "model=grid_bridge", "model=jko", "model=mean_field", "model=pisc",
    "model=hjb", "model=mppi", "model=riccati", "model=switching", "model=protocol",
    "model=simulated_annealing",
]  # fmt: skip

row("Run", "Command, s", "Fit", "Evaluation", "Plots and report", "Share of those two")
for setting in sys.argv[1:] or RUNS:
    with tempfile.TemporaryDirectory() as folder:
        summary = run_command(setting, "hardware=cpu", out=folder)
        # Each is the last file that its stage writes.
        files = ["checkpoints/last.ckpt", "summary.json", "report.html"]
        fitted, judged, shown = (Path(folder, each).stat().st_mtime for each in files)
    whole = summary["wall_seconds"]
    times = whole, summary["train_seconds"], judged - fitted, shown - judged
    name = f"`{setting}`" + " †" * (not summary["reliable"])
    row(name, *(f"{each:.1f}" for each in times), f"{(shown - fitted) / whole:.0%}")
