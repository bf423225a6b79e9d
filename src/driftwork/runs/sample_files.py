"""Writing draws to `.npz`, `.npy` or `.csv`."""

from pathlib import Path

import numpy as np

from driftwork.core.errors import InputError
from driftwork.core.files import replacing
from driftwork.core.results import Draws

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_destination(path: Path, protected: list[Path]) -> None:
    if path.suffix.lower() not in (".npz", ".npy", ".csv"):
        raise InputError(f"out={path} must end in .npz, .npy or .csv.")
    if path.is_dir() or path.resolve() in [each.resolve() for each in protected]:
        raise InputError(f"out={path} is a folder, or a file that the run needs.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path.parent}: {error.strerror}.") from error


def write_draws(path: Path, draws: Draws, names: list[str]) -> None:
    x = draws.x.numpy()
    extra = {} if draws.log_weight is None else {"log_weight": draws.log_weight.numpy()}
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, x)
        elif path.suffix.lower() == ".npz":
            np.savez(file, allow_pickle=False, x=x, names=np.array(names), **extra)
        else:
            import pandas as pd

            # A spreadsheet would run a name that starts like a formula.
            header = ["'" * name.startswith(_FORMULA_STARTS) + name for name in names]
            table = pd.concat([pd.DataFrame(x, columns=header), pd.DataFrame(extra)], axis=1)
            table.to_csv(file, index=False, lineterminator="\n")
