"""`driftwork.sinkhorn` beside POT and GeomLoss, a step of SVGD beside Pyro's, and peak memory."""

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path

import peer_transport as peer
import torch
from common import row

import driftwork
from driftwork.core.random import stream
from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.methods.variational.kernel import SVGD


def large() -> None:
    row("Points | Dimension | ε / mean cost", "Blockwise", "Seconds", "Error", "Peak GB so far")
    for blockwise in (True, False):
        for name, x, y, epsilon in peer.cases((50_000,)):
            if blockwise == name.endswith("0.1"):
                started = time.perf_counter()
                error = driftwork.sinkhorn(
                    x, y, epsilon=epsilon, blockwise=blockwise
                ).marginal_error
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
                row(
                    name,
                    blockwise,
                    f"{time.perf_counter() - started:.0f}",
                    f"{error:.0e}",
                    f"{peak:.2f}",
                )


def svgd_step(particles: int, dim: int) -> tuple[float, float]:
    """Seconds for a step, and the share of a normal's variance that is left at the end."""
    target = Target(lambda x: torch.distributions.Normal(0.0, 1.0).log_prob(x).sum(-1), dim)
    found, method = warm_up(target, stream(0)), SVGD(target, particles=particles)
    started = time.perf_counter()
    solved = method.solve(found, stream(1), driftwork.core.method.SILENT)
    return (time.perf_counter() - started) / method.steps, float(
        solved.assessment.draws.x.var(0).mean()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer-python", help="has POT, geomloss and pyro-ppl; without it, 50,000 points"
    )
    parser.add_argument("--sizes", nargs="*", type=int, default=peer.SIZES)
    options = parser.parse_args()
    if not options.peer_python:
        return large()
    command = [options.peer_python, Path(peer.__file__), *map(str, options.sizes)]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    row(
        "Points | Dimension | ε / mean cost",
        "Ours, ms",
        "POT, ms",
        "Ratio",
        "Its method",
        "GeomLoss's error",
        "Ratio there",
    )
    for name, x, y, epsilon in peer.cases(tuple(options.sizes)):
        seconds, method, other, error = theirs[name]

        def ours(tolerance: float, given: tuple = (x, y), epsilon: float = epsilon) -> float:
            return peer.fastest(
                lambda: driftwork.sinkhorn(*given, epsilon=epsilon, tolerance=tolerance)
            )

        assert peer.error_of(driftwork.sinkhorn(x, y, epsilon=epsilon).plan()) <= peer.TOLERANCE
        own = ours(peer.TOLERANCE)
        ratios = f"{seconds / own:.1f}", method, f"{error:.0e}", f"{other / ours(error):.0f}"
        row(name, f"{1e3 * own:.1f}", f"{1e3 * seconds:.1f}", *ratios)
    row("Particles", "Dimension", "Our step, ms", "Pyro's", "Ratio", "Variance kept")
    for n, dim in [(50, 2), (256, 10), (1000, 50)]:
        (own, variance), other = svgd_step(n, dim), theirs[f"svgd {n} {dim}"]
        row(
            n,
            dim,
            f"{1e3 * own:.2f}",
            f"{1e3 * other:.2f}",
            f"{other / own:.1f}",
            f"{variance:.2f}",
        )
    return None


if __name__ == "__main__":
    main()
