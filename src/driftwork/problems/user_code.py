"""Loading a name from a user's Python file."""

import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from driftwork.core.errors import InputError, nearest
from driftwork.problems.opened_files import watch


def split_reference(reference: str) -> tuple[Path, str]:
    """FILE.py:NAME as a path and a name."""
    file, colon, name = reference.rpartition(":")
    if not (colon and file and name.isidentifier()):
        raise InputError(f"{reference!r} must have the form FILE.py:NAME.")
    return Path(file).expanduser(), name


def load_callable(reference: str) -> Callable[..., Any]:
    """Run the file and return the named function. The file may import its neighbours."""
    path, name = split_reference(reference)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    path = path.resolve()
    # The folder stays on the path for imports inside functions, but behind installed packages:
    # a neighbour named like one of them must not replace it for everyone else.
    sys.path.insert(0, str(path.parent))
    loaded = set(sys.modules)
    module_name = f"driftwork_user_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(module_name, str(path))
    module = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(module_name, loader, origin=str(path))
    )
    module.__file__ = str(path)
    sys.modules[module_name] = module
    try:
        # Compiled afresh: cached bytecode can outlive an edit made within the same second.
        code = loader.source_to_code(path.read_bytes(), str(path))
        watch(path)
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"Loading {path} failed: {describe(error)}") from error
    finally:
        sys.path.remove(str(path.parent))
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        _forget_neighbours(set(sys.modules) - loaded - {module_name}, path.parent)
    found = getattr(module, name, None)
    # A prior is an object, and no function.
    if not (callable(found) or hasattr(found, "log_prob")):
        names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        hint = nearest(name, names) if names else ""
        raise InputError(f"{path} has no function {name!r}. {hint}")
    return cast(Callable[..., Any], found)


def describe(error: BaseException) -> str:
    """An error from the user's code in one line, with the last place in that code."""
    package = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<")) and "site-packages" not in frame.filename
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    first_line = str(error).strip().partition("\n")[0].rstrip(":")
    return f"{type(error).__name__}: {first_line}{place}"


def _forget_neighbours(names: set[str], folder: Path) -> None:
    # Otherwise a later file from another folder would silently get this one's `model.py`.
    for name in names:
        file = getattr(sys.modules[name], "__file__", None)
        if file and Path(file).parent == folder:
            del sys.modules[name]
