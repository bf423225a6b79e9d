"""Equally weighted draws as ArviZ has them: by variable, with axes for chain and draw."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.atomic import staged
from driftwork.problems.densities.base import entry_names

Variables = dict[str, np.ndarray]


def variables(names: list[str], x: np.ndarray) -> Variables:
    """Columns such as theta[0] and theta[1] become one variable, `(n, 2)`."""
    found, first = {}, 0
    while first < len(names):
        base = names[first].partition("[")[0]
        own = [name for name in names[first:] if re.fullmatch(rf"{re.escape(base)}\[[\d,]+]", name)]
        shape = [int(each) + 1 for each in re.findall(r"\d+", own[-1][len(base) :])] if own else []
        if not own or names[first : first + len(own)] != entry_names(base, tuple(shape)):
            base, shape, own = names[first], [], [names[first]]
        found[base] = x[:, first : (first := first + len(own))].reshape(len(x), *shape)
    return found


def as_chains(draws: np.ndarray) -> np.ndarray:
    """Four, if the draws divide evenly: ArviZ's diagnostics need several."""
    return draws.reshape(4 if len(draws) % 4 == 0 else 1, -1, *draws.shape[1:])


def require_writer() -> Any:
    try:
        import h5netcdf
    except ImportError as error:
        raise InputError("A .nc file needs `pip install h5netcdf h5py`.") from error
    return h5netcdf


def write_netcdf(path: Path, groups: Mapping[str, Variables]) -> None:
    with staged(path) as partial, require_writer().File(partial, "w") as file:
        for title, found in groups.items():
            _write_group(file.create_group(title), found)


def _write_group(group: Any, found: Variables) -> None:
    group.attrs["inference_library"] = "driftwork"
    for name, values in found.items():
        # A slash would open a group, and these two are the axes.
        name = name.replace("/", "_") + "_" * (name in ("chain", "draw"))
        axes = ["chain", "draw", *(f"{name}_dim_{i}" for i in range(values.ndim - 2))]
        for axis, size in zip(axes, values.shape, strict=True):
            if axis not in group.dimensions:
                group.dimensions[axis] = size
                group.create_variable(axis, (axis,), data=np.arange(size))
        group.create_variable(name, axes, data=values)
