"""The program of a rank that rank 0 has started, and whose orders it writes to standard input."""

import contextlib
import os
import pickle
import shutil
import sys
import threading
import warnings

from driftwork.core.errors import InputError, Interrupted, RunError
from driftwork.training.signals import StopRequest


def main() -> None:
    sys.path[:], meeting, where, orders = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_first_rank, args=[meeting], daemon=True).start()
    # Rank 0 gives the same warnings, and reports these errors.
    warnings.simplefilter("ignore")
    with StopRequest() as stop, contextlib.suppress(InputError, RunError, Interrupted):
        from driftwork.config.hardware import Place
        from driftwork.runs.jobs import Training
        from driftwork.runs.parts import Parts
        from driftwork.runs.ranks import Ranks

        with Ranks(place := Place(**where), meeting) as ranks:
            config, fingerprint = pickle.loads(orders)
            parts = Parts.build(config, fingerprint, place=place)
            stop.honour()
            ranks.follow(Training.of(parts))


def _die_with_first_rank(meeting: str) -> None:
    os.read(0, 1)
    shutil.rmtree(meeting, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main()
