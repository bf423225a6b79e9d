"""How many of gmm40's modes the default sampler's raw draws reach, with half their due share."""

import tempfile

import torch
from common import row

import driftwork


def main() -> None:
    row("Dimensions", "Seed", "Modes of 40")
    for dim in (2, 50):
        means = 80 * (torch.rand(40, dim, generator=torch.Generator().manual_seed(0)) - 0.5)
        for seed in range(3):
            with tempfile.TemporaryDirectory() as out:
                run = driftwork.train(target="gmm40", dim=dim, seed=seed, out=out, quiet=True)
                nearest = torch.cdist(run.draw(10_000, seed).x, means).argmin(-1)
            row(dim, seed, int((nearest.bincount(minlength=40) > 10_000 / 80).sum()))


if __name__ == "__main__":
    main()
