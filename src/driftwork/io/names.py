"""Comparing text as people write it."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from driftwork.core.errors import InputError, nearest


def respell(text: str) -> str:
    """One spelling for text that differs only in case, spacing or Unicode form."""
    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").replace("\0", "")
    return " ".join(plain.split()).lower()


def fold(name: str) -> str:
    """One spelling for a column's name, without the ' that files get before a formula."""
    return respell(name.replace("_", " ")).removeprefix("'")


def level(text: str) -> str:
    """One spelling for a category, which may have been typed with a full stop."""
    plain = respell(text).removeprefix("'")
    return plain.rstrip(".") or plain


def match_columns(
    names: Sequence[str], wanted: Sequence[str], others: Sequence[str] = ()
) -> list[int | None]:
    """The place among `names` of each wanted one, or None.

    Letter case may differ, unless that name belongs to another wanted column or to one of `others`:
    t is not T where both are known.
    """
    exact, taken = {name: i for i, name in enumerate(names)}, {*wanted, *others}
    loose: dict[str, list[int]] = {}
    if not exact.keys() >= {*wanted}:
        for i, name in enumerate(names):
            loose.setdefault(fold(name), []).extend([i] * (name not in taken))
    rivals = Counter(fold(name) for name in {*wanted} - exact.keys())

    def place(name: str) -> int | None:
        found = loose.get(fold(name), [])
        return found[0] if len(found) == rivals[fold(name)] == 1 else None

    return [exact[name] if name in exact else place(name) for name in wanted]


def find_columns(
    names: Sequence[str], wanted: Sequence[str], owner: str, others: Sequence[str] = ()
) -> list[int]:
    """As `match_columns`, where each must be there."""
    places = match_columns(names, wanted, others)
    if None in places:
        name = wanted[places.index(None)]
        several = "," in name and all(fold(each) in map(fold, names) for each in name.split(","))
        hint = f"Several are written [{name}]." if several else nearest(name, names)
        raise InputError(f"{owner} has no column {name!r}. {hint}")
    return [place for place in places if place is not None]


def find_column(names: Sequence[str], name: str, owner: str) -> int:
    """The place of the column called `name`, in any letter case."""
    return find_columns(names, [name], owner)[0]


def line_numbers(lines: Any) -> str:
    """The first few, as in "lines 3, 7"."""
    shown = ", ".join(map(str, lines[:10]))
    return f"line{'s' * (len(lines) > 1)} {shown}{', ...' * (len(lines) > 10)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
