"""The run that a command names."""

from typing import TYPE_CHECKING, Any

from driftwork.config.overrides import parse, require_known
from driftwork.core.errors import InputError

if TYPE_CHECKING:
    from driftwork.runs.run import Run


def open_run(
    arguments: list[str], optional: list[str], required: list[str] | None = None
) -> tuple["Run", dict[str, Any]]:
    """The run that the arguments name, and the command's own options."""
    options = parse(arguments)
    dotted = {key: options.pop(key) for key in list(options) if "." in key}
    replacements = {k: v for k, v in dotted.items() if not k.startswith("condition.")}
    if "condition" in options:
        raise InputError("A condition is written condition.COLUMN=VALUE.")
    if wanted := {k.partition(".")[2]: v for k, v in dotted.items() if k not in replacements}:
        options["condition"] = wanted
    needed = ["run", *(required or [])]
    for key in options:
        require_known(key, [*needed, *optional, "trust"])
    if missing := [f"{key}=" for key in needed if not options.get(key)]:
        raise InputError(f"This command needs {' and '.join(missing)}. See --help.")
    from driftwork.config.checks import convert

    path = convert(options.pop("run"), str, "run")
    trust = convert(options.pop("trust", False), bool, "trust")
    from driftwork.runs.run import Run

    return Run(path, trust, replacements), options
