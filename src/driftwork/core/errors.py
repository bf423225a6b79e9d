"""The errors that the command line turns into exit statuses."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave is wrong; the message names the cause."""


class AmbiguousDecimal(InputError):
    """A table needs its `group`'s option `decimal`. Its other columns have the mark `shown`."""

    group, shown = "", "."


class EnvironmentFault(InputError):
    """The user's environment failed. What an agent has learned so far is still sound."""


class RunError(RuntimeError):
    """The input was sound but the computation failed, for instance by diverging."""


class Interrupted(BaseException):
    """A signal stopped the run, after it had saved what it could.

    Like KeyboardInterrupt, it must pass through code that catches every Exception.
    """

    def __init__(self, signal: int) -> None:
        super().__init__(f"stopped by signal {signal}")
        self.signal = signal


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to a mistyped one, or else lists them."""
    names = {each.lower(): each for each in valid}
    typed = name.lower()
    # A key typed without its group, or under the wrong one, is matched on its last part.
    leaves = {key.rpartition(".")[2]: key for key in names}
    leaf = typed.rpartition(".")[2]
    match = (
        [leaves[key] for key in difflib.get_close_matches(leaf, leaves, n=1, cutoff=0.75)]
        or difflib.get_close_matches(typed, names, n=1, cutoff=0.6)
        or [key for key in names if leaf and key.rpartition(".")[2].startswith(leaf)]
    )
    if match:
        return f"Did you mean {names[match[0]]!r}?"
    listed = list(names.values())
    return "Choose from: " + ", ".join(listed[:40]) + (", ..." if len(listed) > 40 else ".")
