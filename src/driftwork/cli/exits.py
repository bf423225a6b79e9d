"""Running a command, and turning its errors and signals into exit statuses."""

import sys
import warnings
from collections.abc import Callable

from driftwork.config.secrets import given_in, scrubbed
from driftwork.core.errors import InputError, Interrupted, RunError
from driftwork.training.signals import StopRequest


def exit_status(command: Callable[[], None], arguments: list[str]) -> int:
    """`arguments` may hold secrets, which the user's own errors may quote."""

    def say(kind: str, message: object) -> None:
        text = "\n".join([f"{kind}: {message}", *getattr(message, "__notes__", [])])
        print(scrubbed(text, given_in(arguments)), file=sys.stderr)

    try:
        # The first process of a container ignores every signal that it has no handler for.
        with StopRequest(at_once=True), warnings.catch_warnings():
            warnings.filterwarnings("always", category=UserWarning, module="driftwork")
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            command()
    except InputError as error:
        say("error", error)
        return 2
    except (RunError, OSError, MemoryError) as error:
        say("failed", error)
        return 1
    except Interrupted as error:
        say("interrupted", error)
        return 128 + error.signal
    except KeyboardInterrupt:
        return 130
    return 0
