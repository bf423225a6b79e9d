"""A run's results as rows of text, for the terminal and the report alike."""

import math
from collections.abc import Mapping
from typing import Any

UNRELIABLE = "Unreliable: "
ESTIMATES = "estimates.csv"

_LABELS = {
    "environment": "environment",
    "free_energy": "free energy",
    "log_z": "log Z",
    "log_z_exact": "log Z, exact",
    "survey_log_z": "log Z, by the warm-up",
    "second_survey_log_z": "log Z, by a second warm-up",
    "log_z_ti": "log Z, by integration",
    "elbo": "ELBO",
    "log_z_upper": "upper bound on log Z",
    "eubo": "EUBO",
    "ess": "ESS, as a fraction",
    "ess_bulk": "effective draws, bulk",
    "ess_tail": "effective draws, tails",
    "r_hat": "R-hat",
    "pareto_k": "Pareto k",
    "acceptance": "acceptance",
    "step_bias": "step-size bias",
    "test_log_prob": "held-out log-density",
    "gaussian_log_prob": "a fitted Gaussian's",
    "independent_log_prob": "that of independent tokens",
    "log_prob_gain": "gain over it",
    "sliced_w2": "sliced W2",
    "backward_sliced_w2": "sliced W2, backwards",
    "divergence": "Sinkhorn divergence",
    "mmd": "MMD",
    "ks": "KS gap of the worst column",
    "nearest_distance": "to the nearest training row",
    "copies": "share of near copies",
    "train_rows": "rows trained on",
    "test_rows": "rows kept for testing",
    "components": "Gaussians in the mixture",
    "return_mean": "mean return",
    "return_std": "its spread over episodes",
    "random_return": "return of random actions",
    "episode_length": "steps in an episode",
    "value_error": "relative error of Q",
    "value_shape_error": "the same, less its mean",
    "action_error": "relative error of actions",
    "value": "value",
    "value_exact": "value, exact",
    "simulated_value": "value, by simulation",
    "probability": "probability",
    "probability_exact": "probability, exact",
    "simulated_probability": "probability, by simulation",
    "reward": "mean reward of this control",
    "u0": "first control at the start",
    "time_step_bias": "time-step bias",
    "control_error": "relative error of the control",
    "residual": "error in Pontryagin's condition",
    "delta_f": "ΔF, by Bennett",
    "delta_f_exact": "ΔF, exact",
    "jarzynski_forward": "ΔF, by Jarzynski",
    "crooks_slope": "slope of the Crooks plot",
    "work": "mean work",
    "given_work": "that of the given protocol",
    "geodesic_work": "that of the geodesic",
    "thermodynamic_length": "thermodynamic length",
    "heat": "mean heat",
    "entropy_production": "entropy production",
    "speed_limit": "its speed limit",
    "kl": "KL from the base",
    "constraint_error": "largest miss of an average",
    "moment_miss": "worst miss of a moment, over chance",
    "minimum": "minimum",
    "agreeing_starts": "starts that reached it",
    "cost": "mean cost",
    "w2": "W2",
    "action": "action, ∫ E|v|² dt",
    "path_kl": "KL from the reference",
    "epsilon": "ε",
    "marginal_error": "error of the marginals",
    "energy": "energy, without entropy",
    "collective_energy": "its collective part",
    "step_error": "error from the step size",
    "moment_error": "error of mean or std",
    "variance_ratio": "share of the true variance",
    "converged": "converged",
    "temperature": "temperature",
    "dim": "dimension",
    "steps": "steps",
    "best_step": "weights kept from step",
    "target_evaluations": "target evaluations",
    "train_seconds": "seconds to fit",
    "reliable": "reliable",
}


def result_rows(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows = []
    for key, label in _LABELS.items():
        if key in summary:
            text = number(summary[key])
            if stderr := summary.get(f"{key}_stderr"):
                text = with_spread(summary[key], stderr)
            if f"{key}_floor" in summary:
                text += f" (floor {number(summary[f'{key}_floor'])})"
            rows.append((label, text))
    return rows


def estimate_rows(table: Mapping[str, list[Any]], most: int) -> list[list[str]]:
    """A header, and the first rows of the columns of `estimates.csv`."""
    shown = {"mean": "mean", "std": "std", "q05": "5%", "median": "median", "q95": "95%"}

    def cell(key: str, row: int) -> str:
        value, error = table[key][row], table.get(f"{key}_error", [0] * (row + 1))[row]
        return with_spread(value, error, 12) if 0 < error < math.inf else f"{value:.4g}"

    rows = enumerate(table["name"][:most])
    return [["", *shown.values()], *([name, *(cell(key, i) for key in shown)] for i, name in rows)]


def aligned(rows: list[list[str]]) -> list[str]:
    """Lines for a terminal, with the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def with_spread(value: float, spread: float, most: int = 6) -> str:
    """To two digits of the spread."""
    if not 1e-3 <= max(abs(value), spread) < 1e12:
        return f"{value:.3e} ± {spread:.1e}"
    digits = min(max(1 - math.floor(math.log10(spread)), 0), most)
    return f"{value:,.{digits}f} ± {spread:,.{digits}f}"


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "n/a"
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if isinstance(value, int):
        return f"{value:,}"
    return (
        f"{value:.3f}"
        if value == 0 or 0.01 <= abs(value) < 1e9
        else f"{value:.{2 if abs(value) > 1e-4 else 4}g}"
    )
