"""Drawing rows in the user's units, under conditions or a reward."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.config.checks import checked
from driftwork.core.dataset import Batch, Context
from driftwork.core.errors import InputError, RunError
from driftwork.core.random import normal, stream
from driftwork.core.results import Draws
from driftwork.devices.memory import require_memory
from driftwork.devices.portable import Portable
from driftwork.methods.generative.base import Generative, Sampling
from driftwork.methods.generative.tilting import tilt
from driftwork.problems.data.codec import Codec, Numeric
from driftwork.problems.data.matching import wanted_context
from driftwork.problems.user_code import describe, load_callable
from driftwork.tasks.wording import UNRELIABLE

_LEAST_PARTICLES, _FARTHEST, _MOST_FOLDED = 512, 15, 0.4


def draw(
    method: Generative, codec: Codec, n: int, generator: torch.Generator, options: Mapping[str, Any]
) -> Draws:
    options = dict(options)
    condition, reward = options.pop("condition", None) or {}, options.pop("reward", None)
    if not isinstance(condition, Mapping):
        raise InputError("condition must map column names to values.")
    how = Sampling(**own_options(method, Sampling, options))
    wanted, exact = wanted_context(codec, condition, method.like)
    require_memory(n * (24 * len(codec.names) + 16 * method.latent_size * bool(reward)), f"n={n}")
    if exact and all(n.low <= exact.get(n.column, n.low) <= n.high for n in codec.numbers):
        _warn_of_gaps(method.found.conditions, wanted)
    if condition and codec.channels is None:
        trial = stream(0, "edges", device=generator.device)
        codec = _without_passed_edges(codec, lambda: method.draw(256, trial, wanted, how))

    def rows(latent: Tensor) -> np.ndarray:
        values = codec.decode(method.generate(latent, wanted, how, generator))
        values[:, [*exact]] = [*exact.values()]
        if not np.isfinite(values).all():
            raise RunError("Some draws are not finite. Try more solver_steps, or less guidance.")
        return values

    if reward is None:
        # A piece at a time, so that only the result grows with n.
        values, size = np.empty((n, len(codec.names))), 8 * method.chunk
        for part in np.split(values, range(size, n, size)):
            part[:] = rows(normal((len(part), method.latent_size), method.like, generator))
        return shaped(codec, values)
    if method.is_random(how):
        raise InputError("reward= needs a solver that adds no noise of its own.")
    function = Portable(load_callable(reward) if isinstance(reward, str) else reward)
    latent = normal((max(n, _LEAST_PARTICLES), method.latent_size), method.like, generator)
    found = tilt(
        lambda z: _reward(function, shaped(codec, rows(z)).x).to(z.device), latent, generator
    )
    if found.power < 1 - 1e-9 or found.moved < 0.8:
        warnings.warn(
            f"{UNRELIABLE}the reward is too sharp, or pulls too far from the data. "
            f"{found.power:.0%} of its strength was applied, and {1 - found.moved:.0%} of the "
            "draws may be repeats.",
            stacklevel=2,
        )
    elif found.pull > _FARTHEST:
        warnings.warn(
            f"{UNRELIABLE}the reward pulls the draws {found.pull:.0f} nats from the model, into a "
            "part so rare that the data can say little of it.",
            stacklevel=2,
        )
    return shaped(codec, rows(found.noise[:n]))


def _warn_of_gaps(seen: Context, wanted: Context) -> None:
    """Each condition may lie within its own range, and no row be near them all."""
    known = ~wanted.numbers[0].isnan()
    rows = seen.labelled_as(wanted).numbers[:, known]
    distance = (rows - wanted.numbers[:, known]).norm(dim=-1)
    if len(rows) > 1:
        usual = torch.cdist(rows[:200], rows).kthvalue(2).values.quantile(0.95)
        if distance.min() <= max(3 * float(usual), 0.3):
            return
    warnings.warn(
        "No training row has conditions like these together. The draws are an extrapolation; "
        "do not trust them.",
        stacklevel=3,
    )


def _without_passed_edges(codec: Codec, trial: Callable[[], Batch]) -> Codec:
    """An edge may only be where the conditions ended. Folding would then mirror the trend."""
    folding = [
        each for each in codec.numeric
        if (each.floor is not None or each.ceiling is not None) and not any(each.piled)
    ]  # fmt: skip

    def without(edges: list[Numeric]) -> Codec:
        freed = [replace(n, floor=None, ceiling=None) if n in edges else n for n in codec.numeric]
        return replace(codec, numeric=freed)

    if not folding:
        return codec
    values, passed = without(folding).decode(trial()), []
    for each in folding:
        x = values[:, each.column]
        floor = -np.inf if each.floor is None else each.floor
        beyond = (x != x.clip(floor, each.ceiling)) & (x != each.atom)
        if beyond.sum() > max(_MOST_FOLDED * (x != each.atom).sum(), 10):
            passed.append(each)
            warnings.warn(
                f"Under these conditions, column {codec.names[each.column]!r} leaves the range of "
                f"the data, {each.low:.4g} to {each.high:.4g}. Its draws are an extrapolation, "
                "and are not held to that range.",
                stacklevel=3,
            )
    return without(passed)


def shaped(codec: Codec, values: np.ndarray) -> Draws:
    """Flat rows in the shape that the user's had."""
    body, beside = torch.from_numpy(values).tensor_split([codec.width], 1)
    kind = (
        torch.long if codec.tokens else torch.float64 if codec.channels is None else torch.float32
    )
    return Draws(body.reshape(-1, *codec.shape).to(kind), None, beside if beside.shape[1] else None)


def own_options(method: Generative, kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    converted = checked(kind, options)
    for key in converted.keys() - method.options:
        raise InputError(f"{key}= does not apply to this model.")
    return converted


def _reward(function: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    try:
        value = torch.as_tensor(function(x)).detach()
    except Exception as error:
        raise InputError(
            f"The reward failed on a {x.dtype} tensor of shape {tuple(x.shape)}: {describe(error)}"
        ) from error
    if value.shape not in [(len(x),), (len(x), 1)]:
        raise InputError(f"The reward must return the shape ({len(x)},), not {tuple(value.shape)}.")
    value = value.double().log() if value.dtype == torch.bool else value.double()
    if not (value < torch.inf).all():
        raise InputError("The reward gave NaN or +inf. Return -inf for a row that is not wanted.")
    return value.flatten()
