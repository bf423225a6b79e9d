"""Picks the command and turns its errors into exit statuses."""

import gc
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

import driftwork
from driftwork.cli import comparing, free_energy, listing, training, using
from driftwork.cli.exits import exit_status
from driftwork.core.errors import InputError, nearest

_COMMANDS = {
    "train": training.train,
    "sample": using.sample,
    "score": using.score,
    "transport": using.transport,
    "export": using.export,
    "eval": training.evaluate,
    "resume": training.resume,
    "free-energy": free_energy.free_energy,
    "compare": comparing.compare,
    "list": listing.list_options,
}


def program() -> NoReturn:
    """The whole process. Collecting the objects of torch and Lightning would take a second."""
    gc.set_threshold(50_000, 20, 20)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a character must not cost the user their results.
        sys.stdout.reconfigure(errors="backslashreplace")
    return exit_status(lambda: _dispatch(name, rest), rest)


def _dispatch(name: str, rest: list[str]) -> None:
    if name in ("-h", "--help", "help"):
        print(listing.overview(_COMMANDS))
    elif name == "--version":
        print(f"driftwork {driftwork.__version__}")
    elif name not in _COMMANDS:
        hint = (
            f"Did you mean `driftwork train {name}`?" if "=" in name else nearest(name, _COMMANDS)
        )
        raise InputError(f"There is no command {name!r}. {hint}")
    elif {"-h", "--help"} & set(rest):
        print(listing.command_help(_COMMANDS[name], rest))
    else:
        _COMMANDS[name](rest)
