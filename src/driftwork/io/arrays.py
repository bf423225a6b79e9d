"""Records from arrays: `.npy`, `.npz`, and whatever is given from Python."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftwork.core.errors import InputError, nearest
from driftwork.devices.memory import require_memory
from driftwork.io.frames import attach, from_frame
from driftwork.io.reading import Reading
from driftwork.io.records import Records, numbered


def read_arrays(path: Path, how: Reading) -> Records:
    """An `.npy` file is mapped, never read whole."""
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(content, np.ndarray):
            with content:
                size = sum(each.file_size for each in content.zip.infolist())
                require_memory(2 * size, f"{path}, which unlike an .npy file cannot be mapped,")
                content = dict(content)
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects rather than plain arrays."
        ) from error
    return from_python(content, str(path), how)


def from_python(data: Any, source: str, how: Reading) -> Records:
    """An array, a tensor, a pandas or polars frame, or a mapping of names to columns or arrays."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return from_frame(data.lazy().collect().to_dict(), source, how)
    if hasattr(data, "columns") and hasattr(data, "items"):
        if data.columns.map(str).has_duplicates:
            raise InputError(f"{source} has two columns of the same name.")
        return from_frame({str(name): column for name, column in data.items()}, source, how)
    if isinstance(data, Mapping):
        return _from_mapping({str(k): _array(v, source) for k, v in data.items()}, source, how)
    array = _array(data, source)
    if array.dtype.names:
        return from_python({name: array[name] for name in array.dtype.names}, source, how)
    if array.dtype.kind not in "biuf" or not array.ndim or not len(array):
        raise InputError(
            f"{source} must hold rows of real numbers, but it holds {array.dtype} of shape "
            f"{array.shape}."
        )
    body = array[:, None] if array.ndim == 1 else array
    return Records(source, body, numbered(body[0].size))


def _array(data: Any, source: str) -> np.ndarray:
    try:
        return np.asanyarray(data.detach().cpu() if hasattr(data, "detach") else data)
    except (ValueError, TypeError) as error:
        raise InputError(f"{source} is not an array: {error}") from error


def _from_mapping(arrays: dict[str, np.ndarray], source: str, how: Reading) -> Records:
    key, option = how.key, how.option("key")
    if key is not None and key not in arrays:
        raise InputError(f"{option}: {source} has no array {key!r}. {nearest(key, arrays)}")
    wide = [name for name, array in arrays.items() if array.ndim > 1]
    shapes = {array.shape for array in arrays.values()}
    if key is None and not wide and len(shapes) == 1 and shapes != {()}:
        return from_frame(arrays, source, how)
    chosen = [key] if key else [name for name in wide if name.lower() == "x"] or wide
    if len(chosen) != 1:
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{source} holds {held or 'nothing'}. Choose one with {option}=NAME.")
    records = from_python(arrays.pop(chosen[0]), source, how)
    if "names" in arrays and arrays["names"].shape == records.body.shape[1:]:
        records.names = [str(name) for name in arrays.pop("names")]
    for name in records.names:
        if (levels := arrays.pop(f"levels_{name}", None)) is not None:
            records.levels[name] = [str(each) for each in levels]
    columns = {
        k: v.ravel() for k, v in arrays.items() if v.shape in [(len(records),), (len(records), 1)]
    }
    if others := [name for name in arrays if name not in columns]:
        records.notes.append(f"Left out the arrays {', '.join(others)}.")
    records.others = lambda: [(k, v) for k, v in columns.items() if k not in (how.only or [])]
    return attach(records, columns)
