"""Deciding what each column is, from its values, and saying so."""

from dataclasses import replace

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.names import find_column
from driftwork.io.records import Records
from driftwork.problems.data.codec import Codec, Label, Numeric
from driftwork.problems.data.numbers import describe, find_derived, is_code, with_atom
from driftwork.problems.data.selection import MAX_LEVELS
from driftwork.problems.data.sources import ColumnOptions

_FEW, _FEW_FOR_A_CONDITION, _MOST_CATEGORIES, _MOST_NAMED_LEVELS = 8, 20, 64, 1000
_MOST_TOKENS, _LONGEST = 20_000, 1024


def fit_codec(
    records: Records, columns: list[int], values: np.ndarray, options: ColumnOptions, tokens: bool
) -> Codec:
    """`values` are rows of the `columns` that are kept: all, or a sample and then its two ends."""
    names = [records.names[i] for i in columns]
    body = sum(i < records.width for i in columns)
    asked = {
        option: [find_column(names, name, f"data.{option}: the data") for name in listed]
        for option in ("condition", "categorical", "continuous")
        for listed in [getattr(options, option)]
    }
    shape = list(records.body.shape[1:]) if records.body.ndim > 2 else [body]
    levels = {name: records.levels[name] for name in names if name in records.levels}
    codec = Codec(names, shape, levels=levels)
    for i in dict.fromkeys(asked["condition"]):
        seen = np.unique(values[:, i])
        few = len(seen) <= _FEW_FOR_A_CONDITION and not (seen % 1).any()
        is_label = names[i] in levels or i in asked["categorical"]
        if not (few or is_label or i in asked["continuous"]):
            others = [k for k in range(min(body, _MOST_CATEGORIES)) if k not in asked["condition"]]
            if few := len(seen) <= _MOST_NAMED_LEVELS and is_code(values[:, i], values[:, others]):
                records.notes.append(f"{names[i]!r} is taken for a label: its order tells nothing.")
        if is_label or (few and i not in asked["continuous"]):
            codec.labels.append(_label(codec, i, seen))
        else:
            codec.numbers.append(describe(i, values[:, i]))
    codec = replace(codec, given=len(codec.labels))
    if tokens:
        return _for_tokens(codec, records, values[:, :body], asked["condition"])
    if (channels := _channels(shape)) is not None and _alike(values[:, :body]):
        return _for_images(replace(codec, channels=channels), values[:, :body], records.notes)
    rest = [i for i in range(body) if i not in asked["condition"]]
    _sort_columns(codec, values, rest, asked, records.notes)
    return codec


def _sort_columns(
    codec: Codec, values: np.ndarray, rest: list[int], asked: dict[str, list[int]], notes: list[str]
) -> None:
    """Fill in the codec's constants, labels and numeric columns."""
    n, discrete = len(values), {}
    for i in rest:
        seen, counts = np.unique(values[:, i], return_counts=True)
        if len(seen) == 1:
            codec.constants.append(Label(i, seen.tolist()))
        elif codec.names[i] in codec.levels or i in asked["categorical"]:
            codec.labels.append(_label(codec, i, seen))
        else:
            numeric, (second, most) = describe(i, values[:, i]), np.sort(counts)[-2:]
            few = len(seen) <= (min(_FEW, n / 4) if numeric.step else min(MAX_LEVELS, n / 10))
            if few and i not in asked["continuous"]:
                discrete[i] = Label(i, seen.tolist())
            elif most > max(n / 20, 5 * second, 9) and len(rest) <= _MOST_CATEGORIES:
                apart = with_atom(i, values[:, i], float(seen[counts.argmax()]))
                numeric = apart if apart.step < apart.scale / 4 else numeric
            codec.numeric.append(numeric)
    # As categories, the columns of a wide array of counts would lose their order for nothing.
    if len(discrete) < len(codec.numeric) and len(discrete) <= _MOST_CATEGORIES:
        codec.labels.extend(discrete.values())
        codec.numeric[:] = [each for each in codec.numeric if each.column not in discrete]
    codec.derived.extend(find_derived(codec.numbers, codec.numeric, values[:-2]))
    codec.numeric[:] = [n for n in codec.numeric if n not in [each.of for each in codec.derived]]
    if not codec.numeric:
        raise InputError(
            "No column holds numbers that vary, other than by the conditions."
            + " For a table of categories, use model=masked_diffusion." * bool(codec.labels)
        )
    kinds = {
        "Constant, and copied into the draws": [each.column for each in codec.constants],
        "Modelled as categories": [each.column for each in codec.labels[codec.given :]],
        "A linear function of other columns, and computed from them": [
            each.of.column for each in codec.derived
        ],
        "Modelled on a log scale": [n.column for n in codec.numeric if n.log],
        "On a grid, to which the draws are rounded": [n.column for n in codec.numeric if n.step],
        "Often at one value, which gets a probability": [
            n.column for n in codec.numeric if n.atom is not None
        ],
    }
    notes += [f"{kind}: {_listed(codec, columns)}." for kind, columns in kinds.items() if columns]


def _for_images(codec: Codec, pixels: np.ndarray, notes: list[str]) -> Codec:
    sample = pixels[: max(8, 2**20 // pixels.shape[1])].ravel()
    low, high = float(pixels.min()), float(pixels.max())
    if low == high:
        raise InputError("Every pixel of every image has the same value.")
    step = describe(0, np.append(sample, [low, high])).step
    numeric = Numeric(0, float(pixels.mean()), float(pixels.std()), low, high, step)
    if not numeric.step and np.unique(sample, return_counts=True)[1].max() > len(sample) / 100:
        numeric = replace(numeric, blur=(high - low) / 255 / numeric.scale)
        notes.append("Many pixels have one exact value, so all are blurred by 1/255 of the range.")
    notes.append(f"Rows are taken as images of shape {tuple(codec.shape)}, on one scale.")
    return replace(codec, numeric=[numeric])


def _for_tokens(codec: Codec, records: Records, body: np.ndarray, conditions: list[int]) -> Codec:
    if any(i < body.shape[1] for i in conditions):
        raise InputError("The conditions of sequences must be columns beside them, as in an .npz.")
    seen = np.arange(len(records.words)) if records.words else np.unique(body)
    if (seen % 1).any():
        raise InputError(
            f"masked_diffusion needs tokens: text, or whole numbers. {records.source} holds "
            f"{seen[seen % 1 != 0][0]:.6g}. Use model=flow_matching for measurements."
        )
    if len(seen) > _MOST_TOKENS or body.shape[1] > _LONGEST:
        raise InputError(
            f"{records.source} has {len(seen):,} different tokens and {body.shape[1]:,} in a row; "
            f"the limits are {_MOST_TOKENS:,} and {_LONGEST:,}."
        )
    return replace(codec, tokens=seen.astype(float).tolist(), words=records.words)


def _channels(shape: list[int]) -> int | None:
    """An image is at least 4 × 4, with up to 4 channels first or last."""
    if len(shape) == 2:
        return -1 if min(shape) >= 4 else None
    if len(shape) == 3 and shape[2] <= 4 <= min(shape[:2]):
        return 2
    return 0 if len(shape) == 3 and shape[0] <= 4 <= min(shape[1:]) else None


def _alike(pixels: np.ndarray) -> bool:
    """Whether one scale suits them all. A pixel may vary little, but only by being mostly blank."""
    few = np.sort(pixels[: max(16, 2**21 // pixels.shape[1])], 0)
    varied = (np.diff(few, axis=0) != 0).mean(0) > 0.5
    return not (varied & (few.std(0) < few.std() / 50)).any()


def _label(codec: Codec, column: int, seen: np.ndarray) -> Label:
    if len(seen) > _MOST_NAMED_LEVELS:
        raise InputError(
            f"Column {codec.names[column]!r} has {len(seen):,} different values; "
            f"the limit for a category is {_MOST_NAMED_LEVELS:,}."
        )
    return Label(column, seen.tolist())


def _listed(codec: Codec, columns: list[int]) -> str:
    names = [codec.names[i] for i in sorted(columns)[:12]]
    more = f" and {len(columns) - 12} more" * (len(columns) > 12)
    return ", ".join(repr(name) if "," in name else name for name in names) + more
