"""The particle systems against reference configurations, and SMC with as much time."""

import tempfile

import numpy as np
import torch
from common import arguments, row, run_command, spread, yardstick_step

import driftwork
from driftwork import wasserstein


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--targets", nargs="+", default=["dw4", "lj13"])
    options = parser.parse_args()
    unit = 1000 * yardstick_step(options)
    print(f"One unit is {unit:.0f} s.\n")
    header = [
        "Target",
        "Model",
        "Energy W2",
        "Unweighted",
        "Floor",
        "log Z",
        "Its stderr",
        "ELBO gap",
    ]
    row(*header, "ESS", "Units to fit", "Whole command, s", "Evaluations, millions", "Reliable")
    for name in options.targets:
        reference = torch.from_numpy(np.load(options.data_dir / f"{name}.npy")).flatten(1).float()

        def measured(
            *overrides: str, name: str = name, reference: torch.Tensor = reference
        ) -> dict:
            with tempfile.TemporaryDirectory() as folder:
                found = run_command(f"target={name}", *overrides, out=folder)
                run = driftwork.load(folder)
                draws, energy = run.draw(10_000, 1), run.task.density.in_user_units
            ours, theirs = energy(draws.x), energy(reference)
            weight = draws.log_weight_or_zeros().softmax(0)
            # Two halves have the noise of two samples of half the size.
            halves = [theirs[torch.randperm(len(theirs))].chunk(2) for _ in range(50)]
            return found | {
                "w2": wasserstein(ours, theirs, weight),
                "raw": wasserstein(ours, theirs),
                "floor": float(np.median([wasserstein(*each) for each in halves])) / 2**0.5,
                "gap": found["log_z"] - (found.get("elbo") or np.nan),
            }

        learned = [measured(f"seed={seed}") for seed in range(options.seeds)]
        few, more = (
            run_command(f"target={name}", "model=smc", f"model.particles={n}")["train_seconds"]
            for n in (4096, 16384)
        )
        spare = np.median([each["train_seconds"] for each in learned]) - few
        particles = int(4096 + 12288 * spare / (more - few))
        annealed = [measured("model=smc", f"model.particles={particles}")]
        for model, runs in [("distill", learned), (f"smc, {particles:,} particles", annealed)]:
            keys = ["w2", "raw", "floor", "log_z", "log_z_stderr", "gap", "ess"]
            row(
                name,
                model,
                *(spread([run[key] for run in runs], ".3f") for key in keys),
                spread(run["train_seconds"] / unit for run in runs),
                spread([run["wall_seconds"] for run in runs], ".0f"),
                spread([run["target_evaluations"] / 1e6 for run in runs], ".0f"),
                f"{sum(run['reliable'] for run in runs)} of {len(runs)}",
            )


if __name__ == "__main__":
    main()
