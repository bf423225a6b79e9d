"""The GARCH(1,1) posterior's means, against posteriordb's reference draws."""

import os
import tempfile
from pathlib import Path

import pandas as pd
from common import arguments, row, run_command

MEANS = pd.Series({"mu": 5.050, "alpha0": 1.471, "alpha1": 0.567, "beta1": 0.293})
STDS = pd.Series({"mu": 0.124, "alpha0": 0.572, "alpha1": 0.127, "beta1": 0.125})


def main() -> None:
    options = arguments(__doc__).parse_args()
    os.environ["GARCH_JSON"] = str(options.data_dir / "garch.json")
    source = Path(__file__).with_name("unseen_targets.py")
    row("seed", "largest error of a mean, in standard deviations", "ESS", "seconds", "reliable")
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as out:
            run = run_command(
                "target=posterior", f"target.source={source}:garch", f"seed={seed}", out=out
            )
            means = pd.read_csv(Path(out, "estimates.csv"), index_col="name")["mean"]
        error = ((means - MEANS) / STDS).abs().max()
        row(
            seed,
            f"{error:.3f}",
            f"{run['ess']:.3f}",
            f"{run['train_seconds']:.0f}",
            run["reliable"],
        )


if __name__ == "__main__":
    main()
