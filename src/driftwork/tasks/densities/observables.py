"""A density's further quantities, checked and laid out as columns."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.problems.densities.base import Density, entry_names
from driftwork.problems.user_code import describe


@torch.no_grad()
def of_rows(function: Callable[[Tensor], Any], x: Tensor, like: Tensor, batch: int) -> Any:
    """A user's function of many rows, a batch at a time; None if that is what it gives."""
    parts = [function(part.to(like, copy=True)) for part in x.split(batch)]
    return None if parts[0] is None else torch.cat(parts).cpu()


def observed(density: Density, x: Tensor, like: Tensor) -> tuple[list[str], Tensor]:
    """The names of the observables' entries, and their values `(n, entries)`."""
    names: list[str] = []

    def observe(rows: Tensor) -> Tensor:
        names.clear()
        columns = [rows[:, :0]]
        for name, result in density.observe(rows).items():
            values = torch.as_tensor(result).to(rows)
            if values.shape[:1] != (len(rows),):
                raise ValueError(f"{name} has shape {tuple(values.shape)}, not (n, ...)")
            names.extend(entry_names(str(name), values.shape[1:]))
            columns.append(values.reshape(len(rows), -1))
        if clash := set(names) & {*density.names, "log_weight"}:
            raise ValueError(f"the name {min(clash)} is taken")
        return torch.cat(columns, 1)

    try:
        return names, of_rows(observe, x, like, density.batch)
    except Exception as error:
        raise InputError(
            f"The observables must be a dict of arrays with a row for each draw: {describe(error)}."
        ) from error
