"""The quality and cost of the generative models, at their defaults."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import arguments, row, spread, yardstick_step
from known_data import KNOWN, known
from scipy import stats
from scipy.optimize import linear_sum_assignment

import driftwork
from driftwork.core.dataset import Context
from driftwork.io.shipped import shipped
from driftwork.methods.generative.base import Sampling
from driftwork.metrics.distances import sliced_wasserstein
from driftwork.problems.data.sources import EightGaussians, Markov, Spirals

MODELS = ["flow_matching", "diffusion", "normalizing_flow"]
FOLDER = tempfile.TemporaryDirectory()
Table = Iterator[list[Any]]


def train(**options: Any) -> driftwork.Run:
    return driftwork.train(quiet=True, out=tempfile.mkdtemp(dir=FOLDER.name), **options)


def figures(runs: list[driftwork.Run], key: str, form: str = ".2f") -> str:
    return spread([run.summary[key] for run in runs], form)


def tables(seeds: range, unit: float) -> Table:
    """A fifth of the rows are kept from the run altogether. The Gaussian sees all the others."""
    yield ["Table", "Model", "Gain over a Gaussian, nats", "Seconds to fit"]
    penguins = pd.read_csv(shipped("data") / "penguins.csv").iloc[:, 2:6].dropna()
    cancer = pd.read_csv(shipped("data") / "breast_cancer.csv").drop(columns="label")
    for name, frame in [("penguins", penguins), ("breast cancer", cancer)]:
        frame = (frame - frame.mean()) / frame.std() if frame is cancer else frame
        for model in MODELS:
            runs, gains = [], []
            for seed in seeds:
                seen = frame.drop((test := frame.sample(frac=0.2, random_state=seed)).index)
                runs.append(train(model=model, data=seen, seed=seed))
                plain = stats.multivariate_normal(seen.mean(), seen.cov()).logpdf(test).mean()
                gains.append(float(runs[-1].score(test).mean()) - plain)
            yield [name, model, spread(gains), figures(runs, "train_seconds", ".0f")]


def densities(seeds: range, unit: float) -> Table:
    yield ["Data", "Model", "Nats below the truth", "The mixture alone", "Units to fit"]
    cases = [(name, model, 64) for name in KNOWN for model in MODELS]
    for name, model, components in [*cases, *(("mixture, 8-D", model, 1) for model in MODELS)]:
        gaps, alone, units = [], [], []
        for seed in seeds if components > 1 and name == "mixture, 8-D" else seeds[:1]:
            x, truth = known(name, 24_000, seed)
            options = {"model": model, "data": x[:20_000], "seed": seed, "components": components}
            for found, run in [(alone, train(steps=1, **options)), (gaps, train(**options))]:
                found.append(float((truth[20_000:] - run.score(x[20_000:])).mean()))
            units.append(run.summary["train_seconds"] / unit)
        label = model + ", `components=1`" * (components == 1)
        yield [name, label, spread(gaps, ".3f"), spread(alone, ".3f"), spread(units)]


def digits(seeds: range, unit: float) -> Table:
    """The classifier is kernel ridge regression, on the real images."""
    real = np.load(shipped("data") / "digits.npz")
    x, label = torch.tensor(real["x"]).flatten(1).float(), torch.tensor(real["label"]).long()
    gram = (-torch.cdist(x, x).square() / 1000).exp() + 0.05 * torch.eye(len(x))
    weights = torch.linalg.solve(gram, torch.eye(10)[label])

    def recognised(run: driftwork.Run) -> float:
        draws = run.draw(2000, seed=0)
        votes = (-torch.cdist(draws.x.flatten(1), x).square() / 1000).exp() @ weights
        return float((votes.argmax(1) == draws.beside[:, 0]).double().mean())

    yield ["Model", "Recognised", "Gain over a Gaussian", "Flagged as memorised", "Seconds to fit"]
    for model in MODELS:
        runs = [train(model=model, data="digits", condition="label", seed=seed) for seed in seeds]
        flagged = f"{sum(run.summary['memorised'] for run in runs)} of {len(runs)}"
        gain, seconds = figures(runs, "log_prob_gain", ".0f"), figures(runs, "train_seconds", ".0f")
        yield [model, spread(map(recognised, runs), ".3f"), gain, flagged, seconds]


def one_step(seeds: range, unit: float) -> Table:
    """On 200,000 points, so that the floor does not hide the difference."""
    yield ["Data", "Model", "Sliced W2", "Over the teacher's", "Seconds to fit", "To draw"]
    for name, source in [("eight_gaussians", EightGaussians()), ("spirals", Spirals())]:
        fresh = torch.from_numpy(source.make(200_000, np.random.RandomState(1)))
        teachers = [train(data=name, seed=seed) for seed in seeds]
        for model in ["flow_matching", "reflow", "consistency"]:
            students = (train(model=model, teacher=each.path) for each in teachers)
            runs = teachers if model == "flow_matching" else list(students)
            started = time.perf_counter()
            draws = [run.sample(len(fresh), seed=0) for run in runs]
            seconds = f"{(time.perf_counter() - started) / len(runs):.1f}"
            found = np.array(
                [sliced_wasserstein(x, fresh, torch.Generator().manual_seed(0)) for x in draws]
            )
            if runs is teachers:
                theirs = found
            fitting = figures(runs, "train_seconds", ".0f")
            yield [name, model, spread(found, ".3f"), spread(found / theirs), fitting, seconds]


def path_energy(seeds: range, unit: float) -> Table:
    """|∫ E|v|² dt - W2²| / W2², from N(0, I) to the whitened data, whose W2 is the harder one."""
    yield ["Coupling", "Normalised path energy", "Seconds to fit"]
    for coupling in ["transport", "independent"]:
        runs, found = [train(data="eight_gaussians", coupling=coupling, seed=s) for s in seeds], []
        for run in runs:
            generator = torch.Generator().manual_seed(0)
            noise = torch.randn(3000, 2, generator=generator)
            how = Sampling(solver="rk4", solver_steps=200)
            with torch.no_grad():
                angles, u = run.model.paths(noise, Context.empty(noise), how, generator)
            size = angles.sin() + angles.cos()
            x, dt = u / size[:, None, None], (angles.sin() / size).diff()
            energy = float((x.diff(dim=0).square().sum(-1).mean(-1) / dt).sum())
            cost = torch.cdist(noise.double(), x[-1]).square().numpy()
            least = cost[linear_sum_assignment(cost)].mean()
            found.append(abs(energy - least) / least)
        yield [coupling, spread(found, ".3f"), figures(runs, "train_seconds", ".0f")]


def markov(seeds: range, unit: float) -> Table:
    yield ["Largest error of a transition", "Nats below the truth, of 16 tokens", "Seconds to fit"]
    runs, errors, gaps = [train(data="markov", seed=seed) for seed in seeds], [], []
    fresh = Markov().make(2000, np.random.RandomState(1))
    truth = np.log(Markov.transitions[fresh[:, :-1], fresh[:, 1:]]).sum(1).mean() - np.log(4)
    for run in runs:
        x = run.sample(5000, seed=0)
        counts = (4 * x[:, :-1] + x[:, 1:]).flatten().bincount(minlength=16).view(4, 4).numpy()
        errors.append(abs(counts / counts.sum(1, keepdims=True) - Markov.transitions).max())
        gaps.append(truth - float(run.score(fresh).mean()))
    yield [spread(errors, ".3f"), spread(gaps, ".3f"), figures(runs, "train_seconds", ".0f")]


PARTS: dict[str, Callable[[range, float], Table]] = {
    each.__name__: each for each in (tables, densities, digits, one_step, path_energy, markov)
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    unit = 1000 * yardstick_step(options)
    print(f"One unit is {unit:.0f} s.")
    for part in options.parts:
        print(f"\n{part}")
        for cells in PARTS[part](range(options.seeds), unit):
            row(*cells)
