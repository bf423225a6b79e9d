"""The command that analyses work values."""

import os
from pathlib import Path
from typing import Any, Literal

from driftwork.config.overrides import parse
from driftwork.core.errors import InputError
from driftwork.core.options import Positive
from driftwork.io.atomic import write_json
from driftwork.io.shipped import shipped
from driftwork.tasks.wording import UNRELIABLE, aligned, with_spread

_COLUMNS = {
    "ΔF / kT": ("delta_f_kt", "stderr_kt"),
    "Jarzynski, forward": ("jarzynski_forward_kt", "jarzynski_forward_stderr_kt"),
    "reverse": ("jarzynski_reverse_kt", "jarzynski_reverse_stderr_kt"),
    "overlap": ("overlap", ""),
    "Crooks slope": ("crooks_slope", "crooks_slope_stderr"),
}


def free_energy(arguments: list[str]) -> None:
    """Estimate a free energy from work values, with an error bar.

    usage: driftwork free-energy forward=FILE [reverse=FILE] [key=value ...]
           driftwork free-energy 'windows=dhdl*.xvg'

      forward= reverse=   a column of text, CSV or .npy, in order of time. For several windows,
                          which are summed: [a.txt,b.txt] or a pattern, as in 'forward=w*_f.txt'
      windows=            GROMACS's dhdl.xvg of every state; those of two may be forward= reverse=
      units=kT            or kJ/mol or kcal/mol, with temperature= in kelvin
      column= decimal= header= encoding=   of a table, where it leaves them open
      out=FILE.json       the results; the Crooks plot goes beside it, as FILE_crooks.png
      example=benzene     the shipped example, in place of files

    Work is done on the system. Give the reverse work as it was done, not negated.
    """
    from driftwork.config.checks import checked

    options = checked(_options, parse(arguments))
    _analyse(options.pop("out", None), options.pop("example", None), options)


def _options(
    *,
    forward: str | list[str] | None = None,
    reverse: str | list[str] | None = None,
    windows: str | list[str] | None = None,
    units: str | None = None,
    temperature: Positive | None = None,
    column: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    out: str | None = None,
    example: Literal["benzene"] | None = None,
) -> None: ...


def _analyse(out: str | None, example: str | None, options: dict[str, Any]) -> None:
    given = {key for key, value in options.items() if value}
    if bool(example) == bool(given & {"forward", "windows"}) or (
        example and given & {"reverse", "temperature", "units"}
    ):
        raise InputError("This command needs forward=, windows= or example=benzene. See --help.")
    if example:
        files = sorted(map(str, (shipped("data") / example).glob("*.txt")))
        options.update(forward=files[::2], reverse=files[1::2], units="kJ/mol", temperature=300)
    from driftwork.io.work_files import windows_of
    from driftwork.runs.destinations import check_destination
    from driftwork.tasks.driven import free_energy

    path = Path(out).expanduser() if out else None
    if path:
        named = filter(None, map(options.get, ("forward", "reverse", "windows")))
        read = [file for each in named for file in windows_of(each)]
        check_destination(path, (".json",), read)
        check_destination(plot := path.with_name(f"{path.stem}_crooks.png"), (".png",), read)
    found = free_energy.free_energy(**options)

    shown = {
        label: keys for label, keys in _COLUMNS.items() if any(keys[0] in w for w in found.windows)
    }
    folder = os.path.commonpath([Path(each["forward"]).absolute().parent for each in found.windows])
    rows = [["window", *shown]]
    for number, window in enumerate(found.windows):
        label = os.path.relpath(window["forward"], folder)
        cells = [_cell(*map(window.get, keys)) for keys in shown.values()]
        rows.append([f"{number}  {label}", *cells])
    own = f" = {_cell(found.delta_f, found.stderr)} {found.units}" * (
        found.units.lower() != "kt" and found.temperature is not None
    )
    print(*aligned(rows), sep="\n")
    total = _cell(found.delta_f_kt, found.stderr_kt)
    print(f"\nΔF = {total} kT{own}, by {found.estimator}'s estimator.")
    print(free_energy.CONVENTION)
    for warning in found.warnings:
        print(warning if warning.startswith(UNRELIABLE) else f"Note: {warning}")
    if path:
        from driftwork.tasks.driven.plots import crooks_figure
        from driftwork.tasks.plotting import save_figure

        content = {key: value for key, value in vars(found).items() if key != "work"}
        write_json(path, content | {"convention": free_energy.CONVENTION})
        save_figure(plot, lambda: crooks_figure(found.work, found.windows))
        print(f"Wrote {path} and {plot}.")


def _cell(value: Any, error: Any) -> str:
    return "" if value is None else with_spread(value, error) if error else f"{value:.3g}"
