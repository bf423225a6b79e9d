"""Accuracy and cost of the samplers at their default settings, through the command line."""

import statistics
from pathlib import Path

from common import arguments, row, run_command, spread, yardstick_step

UNSEEN = Path(__file__).with_name("unseen_targets.py")
DIMENSIONS = {"many_well": 32, "funnel": 10, "bananas": 4, "heavy_modes": 8, "lognormal_chain": 20}


def targets(data: Path) -> dict[str, tuple[list[str], float | None]]:
    """Each target's overrides, and its log Z where the run does not know it."""
    return {
        "sonar": (["target=logistic", f"target.path={data / 'sonar.csv'}"], -108.386),
        "ionosphere": (["target=logistic", f"target.path={data / 'ionosphere.csv'}"], -111.609),
        "breast_cancer": (["target=logistic"], -55.226),
        **{
            name: ([f"target={name}"], None)
            for name in ("gmm25", "gmm40", "mw54", "funnel", "many_well")
        },
        "gmm40_50d": (["target=gmm40", "target.dim=50"], None),
        "eight_schools": (["target=eight_schools"], -31.311),
        **{
            f"unseen_{name}": (
                ["target=python", f"target.log_density={UNSEEN}:{name}", f"target.dim={dim}"],
                164.6957 if name == "many_well" else 0.0,
            )
            for name, dim in DIMENSIONS.items()
        },
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--models", nargs="+", default=["distill", "smc", "pis"])
    parser.add_argument("--set", nargs="+", default=[], help="further overrides")
    parser.add_argument("--targets", nargs="+")
    options = parser.parse_args()
    unit = 1000 * yardstick_step(options)
    print(f"One unit is {unit:.0f} s.\n")
    header = ["Target", "Model", "log Z error", "Its stderr", "ELBO gap", "EUBO gap", "ESS"]
    row(*header, "Units to fit", "Whole command, s", "Evaluations, millions", "Reliable")
    for name, (overrides, truth) in targets(options.data_dir).items():
        for model in options.models if name in (options.targets or [name]) else []:
            runs = [
                run_command(f"model={model}", *overrides, *options.set, f"seed={s}")
                for s in range(options.seeds)
            ]
            log_z = runs[0].get("log_z_exact", truth)

            def median(
                key: str, form: str, factor: float = 1, less: float = 0, runs: list = runs
            ) -> str:
                values = [factor * (run[key] - less) for run in runs if run.get(key) is not None]
                return f"{statistics.median(values):{form}}" if values else ""

            row(
                name,
                model,
                spread((run["log_z"] - log_z for run in runs), "+.3f"),
                median("log_z_stderr", ".3f"),
                median("elbo", ".3f", -1, log_z),
                median("eubo", ".3f", 1, log_z),
                median("ess", ".3f"),
                spread((run["train_seconds"] / unit for run in runs), ".3f"),
                median("wall_seconds", ".0f"),
                median("target_evaluations", ".1f", 1e-6),
                f"{sum(run['reliable'] for run in runs)} of {len(runs)}",
            )


if __name__ == "__main__":
    main()
