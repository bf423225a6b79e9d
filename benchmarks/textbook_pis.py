"""`experiment=pis_textbook` beside the PIS row of Table 1 in Sendera et al. (arXiv 2402.05098).

They train for 25,000 steps of 300 paths, and give the mean and deviation of five seeds.
"""

import argparse

from common import row, run_command, spread

# The reference's variance, and the errors of the ELBO and of the importance estimate of log Z.
PUBLISHED = {
    "many_well": (1, "3.85 ± 0.03", "2.69 ± 0.04"),
    "gmm25": (5, "1.769 ± 0.104", "1.274 ± 0.218"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--targets", nargs="+", choices=PUBLISHED, default=[*PUBLISHED])
parser.add_argument("--steps", type=int, default=25_000)
parser.add_argument("--seeds", type=int, default=3)
options = parser.parse_args()

row("Target", "ELBO gap", "Published", "Error of log Z", "Published", "Fit, s")
for target in options.targets:
    variance, gap, error = PUBLISHED[target]
    settings = [f"target={target}", f"model.sigma={variance**0.5}", f"steps={options.steps}"]
    runs = [
        run_command("experiment=pis_textbook", "hardware=cpu", *settings, f"seed={seed}")
        for seed in range(options.seeds)
    ]
    ours = [spread(abs(r["log_z_exact"] - r[key]) for r in runs) for key in ("elbo", "log_z")]
    row(target, ours[0], gap, ours[1], error, spread((r["train_seconds"] for r in runs), ".0f"))
