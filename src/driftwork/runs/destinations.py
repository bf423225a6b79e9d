"""Where `out=` may write: over no input, and over no file of any run."""

from collections.abc import Iterable
from pathlib import Path

from driftwork.config.catalogue import problem_kinds
from driftwork.core.errors import InputError
from driftwork.tasks.wording import ESTIMATES

# What every run keeps under these names, and the tables that some kinds of run write.
_KEPT = {"metrics.csv", ESTIMATES, "plots", "inputs", "checkpoints", "tensorboard", "wandb"}
_KEPT |= {"run.json", "summary.json", "fingerprint.json"}
RESULT_TABLES = {name for kind in problem_kinds().values() for name in kind.get("tables", [])}


def check_destination(path: Path, formats: tuple[str, ...], inputs: Iterable[Path]) -> None:
    """Refuse a path that cannot or must not be written, and make its folder."""
    if path.suffix.lower() not in formats:
        choices = " or ".join(filter(None, [", ".join(formats[:-1]), formats[-1]]))
        raise InputError(f"out={path} must end in {choices}.")
    if path.is_dir():
        raise InputError(f"out={path} is a folder.")
    # By identity too, for file systems that ignore letter case.
    places = [real := path.resolve(), *real.parents]
    for each in inputs:
        if each.resolve() in places or (
            each.exists() and any(place.exists() and place.samefile(each) for place in places)
        ):
            raise InputError(f"out={path} would change an input, {each}. Choose another name.")
    for place in places:
        name = place.name.lower()
        own = name in _KEPT or (name in RESULT_TABLES and place.exists())
        if own and (place.parent / "run.json").is_file():
            raise InputError(
                f"out={path} would change a file of the run in {place.parent}. Choose another name."
            )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path.parent}: {error.strerror}.") from error
