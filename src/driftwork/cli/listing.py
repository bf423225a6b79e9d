"""Help texts and `driftwork list`, all made from the docstrings and from `conf/`."""

import inspect
from collections.abc import Callable, Mapping

from driftwork.config import catalogue
from driftwork.config.classes import is_class
from driftwork.config.overrides import parse, require_known, without_flags

Command = Callable[[list[str]], None]


def list_options(arguments: list[str]) -> None:
    """Show the models, problems and experiments, and which go together.

    usage: driftwork list [GROUP ...] [--config-dir DIR]
    """
    arguments = [*without_flags(arguments)]
    folder = parse(each for each in arguments if "=" in each).get("config_dir")
    with catalogue.searching(folder):
        _list([each for each in arguments if not each.startswith("config_dir=")])
        for group in filter(catalogue.own_options, catalogue.groups()):
            _section(f"\n{group}=, from {folder}", group, sorted(catalogue.own_options(group)))


def _list(arguments: list[str]) -> None:
    kinds = catalogue.problem_kinds()
    groups = dict.fromkeys(["model", *kinds, "experiment", *catalogue.groups()])
    for group in arguments:
        require_known(group, groups)
    for group in arguments or groups:
        if group == "model":
            for kind, facts in kinds.items():
                models = [m for m in catalogue.options(group) if catalogue.works_on(m, kind)]
                _section(f"model=, for {kind}= (default: {facts['model']})", group, models, kind)
        else:
            note = (
                f", {kinds[group]['what']} (default: {kinds[group]['demo']})"
                if group in kinds
                else ""
            )
            _section(f"{group}={note}", group, catalogue.options(group))
    print("`driftwork train model=NAME target=NAME --help` shows their options.")


def overview(commands: Mapping[str, Command]) -> str:
    lines = [
        f"  {name:13}{(each.__doc__ or '').splitlines()[0]}" for name, each in commands.items()
    ]
    return "\n".join(
        [
            "usage: driftwork COMMAND [key=value ...]\n",
            *lines,
            "\nFor example: driftwork train model=pis target=gmm25",
            "             driftwork train data=file data.path=table.csv",
            "             driftwork train env=gym env.id=Pendulum-v1",
            "`driftwork COMMAND --help` says more.",
        ]
    )


def command_help(command: Command, arguments: list[str]) -> str:
    """The command's docstring, and the options of each model or problem that was named."""
    text = inspect.getdoc(command) or ""
    named = parse(each for each in without_flags(arguments) if "=" in each)
    kind = next((each for each in catalogue.problem_kinds() if each in named), None)
    with catalogue.searching(named.get("config_dir")):
        for group, name in named.items():
            if group in catalogue.groups() and isinstance(name, str) and not is_class(group, name):
                lines = catalogue.source(group, name, kind).splitlines()
                hidden = ("# @package", "_", "name:")
                shown = [f"  {line}" for line in lines if not line.lstrip().startswith(hidden)]
                text += "\n".join([f"\n\n{group}={name}", *shown])
    return text


def _section(title: str, group: str, names: list[str], kind: str | None = None) -> None:
    print(title)
    for name in names:
        print(f"  {name:25} {catalogue.description(group, name, kind)}")
    print()
