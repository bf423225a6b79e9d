"""Reading Gymnasium's spaces, and the observations that belong to them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from driftwork.core.environment import ObservationPart, Spaces
from driftwork.core.errors import InputError

MOST_FEATURES, MOST_ACTIONS = 65_536, 4096
# Environments write "no bound" as the largest float32, too.
_UNBOUNDED = 1e30
# Squares of observations must fit in float32.
LARGEST = 1e18


def read_spaces(observation: Any, action: Any) -> Spaces:
    fields = [*_fields(observation, [])]
    features = sum(sum(field.counts) or field.size for field in fields)
    if not 0 < features <= MOST_FEATURES:
        raise InputError(
            f"An observation has {features:,} numbers, counting each value of a discrete entry. "
            f"It must have from 1 to {MOST_FEATURES:,}."
        )
    if isinstance(action, gym.Discrete):
        first, count = int(action.start), int(action.n)
        spaces = Spaces(fields, count, [], "int64", [first], [first + count - 1])
    elif isinstance(action, gym.Box) and np.issubdtype(action.low.dtype, np.floating):
        low, high = action.low.ravel().tolist(), action.high.ravel().tolist()
        if not all(abs(bound) < _UNBOUNDED for bound in low + high):
            raise InputError(
                f"The action space {action} has infinite bounds. A policy is squashed into its "
                "bounds, so give finite ones."
            )
        spaces = Spaces(fields, 0, [*action.shape], action.low.dtype.name, low, high)
    else:
        raise InputError(
            f"The action space {action} is not supported. It must be Gymnasium's Discrete, or its "
            "Box of floats."
        )
    if spaces.choices == 1 or not 0 < (spaces.choices or spaces.action_size) <= MOST_ACTIONS:
        raise InputError(
            f"The action space {action} must offer a choice, and have at most {MOST_ACTIONS:,} "
            "entries or choices."
        )
    return spaces


def rows_of(spaces: Spaces, observations: Any) -> np.ndarray:
    """One observation, or a batch with any leading axes, as `(..., spaces.size)` in float64."""
    parts: list[np.ndarray] = []
    for field in spaces.fields:
        values, name = _part(field, observations), field.name or "The observation"
        lead = values.shape[: max(values.ndim - len(field.shape), 0)]
        if [*values.shape[len(lead) :]] != field.shape or (parts and lead != parts[0].shape[:-1]):
            raise InputError(
                f"{name} has shape {values.shape}, but its space has {tuple(field.shape)}."
            )
        parts.append(values.reshape(*lead, field.size))
    rows = np.concatenate(parts, -1)
    sound = np.abs(rows) < LARGEST
    if any(field.counts for field in spaces.fields):
        counts, levels = np.array(spaces.counts), rows - spaces.starts
        sound &= (counts == 0) | ((levels >= 0) & (levels < counts) & (levels == levels.round()))
    if not sound.all():
        place = tuple(np.argwhere(~sound)[0])
        value = "NaN" if np.isnan(rows[place]) else f"{rows[place]:g}, which is out of range"
        raise InputError(f"The observation is not valid: {spaces.names[place[-1]]} is {value}.")
    return rows


def _part(field: ObservationPart, observations: Any) -> np.ndarray:
    try:
        flat = isinstance(observations, Mapping) and field.name in observations
        for key in [field.name] if flat else field.path:
            named = isinstance(observations, Mapping)
            observations = observations[key if named else int(key)]
        if hasattr(observations, "detach"):
            observations = observations.detach().cpu()
        return np.asarray(observations).astype(float, casting="same_kind")
    except (LookupError, TypeError, ValueError) as error:
        what = f"has no entry {field.name!r} that is" if field.path else "is not"
        raise InputError(f"The observation {what} an array of numbers.") from error


def _fields(space: Any, path: list[str]) -> Iterator[ObservationPart]:
    if isinstance(space, gym.Dict) and all(isinstance(key, str) for key in space):
        for key, each in space.items():
            yield from _fields(each, [*path, key])
    elif isinstance(space, gym.Tuple):
        for index, each in enumerate(space):
            yield from _fields(each, [*path, str(index)])
    elif isinstance(space, gym.Box | gym.MultiBinary):
        yield ObservationPart(path, [*map(int, space.shape)], [], [])
    elif isinstance(space, gym.Discrete | gym.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, gym.Discrete) else space.nvec)
        yield ObservationPart(
            path, [*counts.shape], counts.ravel().tolist(), np.ravel(space.start).tolist()
        )
    else:
        where = f" at {'.'.join(path)!r}" * bool(path)
        raise InputError(
            f"The observation space {space}{where} is not supported. It must be Gymnasium's Box, "
            "Discrete, MultiDiscrete or MultiBinary, or a Dict (with text keys) or Tuple of those."
        )
