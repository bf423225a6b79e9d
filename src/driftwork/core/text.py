"""Comparing text as people write it."""

import unicodedata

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


def find_column(names: list[str], name: str, owner: str) -> int:
    """The place of the column called `name`, in any letter case."""
    if name in names:
        return names.index(name)
    found = [i for i, each in enumerate(names) if fold(each) == fold(name)]
    if len(found) != 1:
        several = "," in name and all(fold(each) in map(fold, names) for each in name.split(","))
        hint = f"Several are written [{name}]." if several else nearest(name, names)
        raise InputError(f"{owner} has no column {name!r}. {hint}")
    return found[0]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
