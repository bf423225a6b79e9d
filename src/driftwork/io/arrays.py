"""Records from arrays: `.npy`, `.npz`, and whatever is given from Python."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from driftwork.core.errors import InputError, nearest
from driftwork.core.memory import require_memory
from driftwork.core.text import level
from driftwork.io.records import Records, numbered


def read_arrays(path: Path, key: str | None) -> Records:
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
    return from_python(content, str(path), key)


def from_python(data: Any, source: str, key: str | None = None) -> Records:
    """An array, a tensor, a data frame, or a mapping of names to columns or arrays."""
    if isinstance(data, pd.DataFrame):
        if data.columns.astype(str).has_duplicates:
            raise InputError(f"{source} has two columns of the same name.")
        return from_columns({str(name): column for name, column in data.items()}, source)
    if isinstance(data, Mapping):
        return _from_mapping({str(k): _array(v, source) for k, v in data.items()}, source, key)
    array = _array(data, source)
    if array.dtype.names:
        return from_python({name: array[name] for name in array.dtype.names}, source)
    if array.dtype.kind not in "biuf" or not array.ndim or not len(array):
        raise InputError(
            f"{source} must hold rows of real numbers, but it holds {array.dtype} of shape "
            f"{array.shape}."
        )
    body = array[:, None] if array.ndim == 1 else array
    return Records(source, body, numbered(body[0].size))


def from_columns(columns: Mapping[str, Any], source: str) -> Records:
    """Numbers stay as they are, and anything else is text."""
    numbered(len(columns))
    coded, levels, notes = [], {}, []
    for name, column in columns.items():
        series = pd.Series(column).infer_objects()
        if pd.api.types.is_complex_dtype(series):
            raise InputError(f"Column {name!r} of {source} holds complex numbers.")
        if pd.api.types.is_numeric_dtype(series):
            coded.append(series.to_numpy(np.float64, na_value=np.nan))
        else:
            codes, levels[name], merged = _code(series)
            if merged:
                notes.append(
                    f"In column {name!r}, {' and '.join(map(repr, merged))} and the like are one."
                )
            coded.append(codes)
    return Records(source, np.stack(coded, 1), list(columns), levels=levels, notes=notes)


def attach(records: Records, columns: Mapping[str, Any]) -> Records:
    """Put columns beside the body."""
    if columns:
        beside = from_columns(columns, records.source)
        records.beside, records.levels = beside.body, beside.levels
        records.names, records.notes = records.names + beside.names, records.notes + beside.notes
    return records


def _array(data: Any, source: str) -> np.ndarray:
    try:
        return np.asanyarray(data.detach().cpu() if hasattr(data, "detach") else data)
    except (ValueError, TypeError) as error:
        raise InputError(f"{source} is not an array: {error}") from error


def _from_mapping(arrays: dict[str, np.ndarray], source: str, key: str | None) -> Records:
    if key is not None and key not in arrays:
        raise InputError(f"data.key: {source} has no array {key!r}. {nearest(key, arrays)}")
    wide = [name for name, array in arrays.items() if array.ndim > 1]
    shapes = {array.shape for array in arrays.values()}
    if key is None and not wide and len(shapes) == 1 and shapes != {()}:
        return from_columns(arrays, source)
    chosen = [key] if key else [name for name in wide if name.lower() == "x"] or wide
    if len(chosen) != 1:
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{source} holds {held or 'nothing'}. Choose one with data.key=NAME.")
    records = from_python(arrays.pop(chosen[0]), source)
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
    return attach(records, columns)


def _code(text: pd.Series) -> tuple[np.ndarray, list[str], list[str]]:
    """Codes, the levels in alphabetical order, and an example of spellings that were merged."""
    written = text.map(lambda v: v.decode() if isinstance(v, bytes) else str(v), na_action="ignore")
    counts = written.value_counts(sort=False).sort_values(ascending=False, kind="stable")
    spellings: dict[str, list[str]] = {}
    for spelling in counts.index[counts > 0]:
        spellings.setdefault(level(spelling), []).append(spelling)
    groups = [spellings[plain] for plain in sorted(filter(None, spellings))]
    common = [[s for s in each if counts[s] > counts[each[0]] / 20] for each in groups if each[1:]]
    if _case_matters(groups, [each for each in common if each[1:]]):
        groups = [[spelling] for each in groups for spelling in sorted(each)]
    place = {spelling: code for code, each in enumerate(groups) for spelling in each}
    codes = written.astype(object).map(place).to_numpy(np.float64, na_value=np.nan)
    return codes, [each[0] for each in groups], next((each[:2] for each in groups if each[1:]), [])


def _case_matters(groups: list[list[str]], rivals: list[list[str]]) -> bool:
    """Sloppy typing is the usual cause of common rivals, but not in codes like AA, Aa and aa."""
    spelled = [s.strip() for each in rivals if len({s.strip(" .") for s in each}) > 1 for s in each]
    odd = any(
        s not in (s.lower(), s.upper(), s.title(), s.capitalize()) for s in spelled if len(s) < 7
    )
    sizes = {len(each[0]) for each in groups}
    return bool(spelled) and (odd or sizes == {2} or (len(groups) == 1 and max(sizes) < 4))
