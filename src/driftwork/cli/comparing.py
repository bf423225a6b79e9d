"""The `compare` command."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from driftwork.config.overrides import parse, require_known
from driftwork.core.errors import InputError
from driftwork.tasks.wording import aligned

if TYPE_CHECKING:
    from driftwork.runs.folder import Folder


def compare(arguments: list[str]) -> None:
    """Tabulate runs side by side, with their spread over seeds, and plot their curves together.

    usage: driftwork compare DIR... [out=DIR]

      DIR       a run, or a folder with runs in it, such as that of a sweep
      out=DIR   where comparison.csv and comparison.png go; default: here
    """
    # The name of a folder may hold "=".
    paths = [each for each in arguments if "=" not in each or os.path.lexists(each)]
    options = parse(each for each in arguments if each not in paths)
    for key in options:
        require_known(key, ["out"], ", and no such folder")
    if not paths:
        raise InputError("Name the runs: driftwork compare DIR... See --help.")
    from driftwork.config.checks import convert
    from driftwork.runs.comparison import find_runs

    out = Path(convert(options.get("out") or ".", str, "out")).expanduser()
    show_comparison(find_runs(paths), out)


def show_comparison(folders: list["Folder"], out: Path | None) -> None:
    from driftwork.runs import comparison

    groups, cautions = comparison.grouped(folders)
    print(*aligned(comparison.table(groups)), sep="\n")
    legend = "Mean ± standard deviation over seeds; for a single run, ± its own standard error."
    print(legend, *comparison.leaders(groups), *cautions, sep="\n")
    if out:
        from driftwork.runs.comparison_files import write_comparison

        print("Wrote", " and ".join(map(str, write_comparison(groups, out))))
