"""Picks the command and turns its errors into exit statuses."""

import io
import sys
import warnings
from collections.abc import Sequence

import driftwork
from driftwork.cli import commands, listing
from driftwork.core.errors import InputError, Interrupted, RunError, nearest

_COMMANDS = {
    "train": commands.train,
    "sample": commands.sample,
    "score": commands.score,
    "export": commands.export,
    "eval": commands.evaluate,
    "resume": commands.resume,
    "list": listing.list_options,
}


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a character must not cost the user their results.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("always", category=UserWarning, module="driftwork")
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            _dispatch(name, rest)
    except InputError as error:
        return _fail(error, "error", 2)
    except (RunError, OSError, MemoryError) as error:
        return _fail(error, "failed", 1)
    except Interrupted as error:
        return _fail(error, "interrupted", 128 + error.signal)
    except KeyboardInterrupt:
        return 130
    return 0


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


def _fail(error: BaseException, kind: str, status: int) -> int:
    _say("\n".join([f"{kind}: {error}", *getattr(error, "__notes__", [])]))
    return status


def _say(text: str) -> None:
    print(text, file=sys.stderr)
