"""The quality and the time of short runs on one CPU rank and on several."""

import argparse

from common import row, run_command, spread

# Problems on which the result comes from the network, and not from the mixture that it starts with.
ALONE = ["data=spirals", "model.components=1", "steps=800", "eval_draws=500"]
CASES = {
    "pis": (["target=logistic", "steps=100"], "elbo"),
    "flow_matching": (ALONE, "test_log_prob"),
    "diffusion": (ALONE, "test_log_prob"),
    "normalizing_flow": (ALONE, "test_log_prob"),
    "sac": (["env=pendulum", "steps=5000"], "return_mean"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*CASES])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    row("model", "ranks", "figure", "value", "steps", "seconds to fit")
    for model in options.models:
        settings, figure = CASES[model]
        for ranks in (1, options.ranks):
            common = [f"model={model}", *settings, "hardware=cpu", f"hardware.devices={ranks}"]
            runs = [run_command(*common, f"seed={seed}") for seed in range(options.seeds)]
            columns = [(figure, ".3f"), ("steps", ".0f"), ("train_seconds", ".1f")]
            cells = [spread((run[key] for run in runs), form) for key, form in columns]
            row(model, ranks, figure, *cells)


if __name__ == "__main__":
    main()
