"""Comparing text as people write it."""

import unicodedata


def respell(text: str) -> str:
    """One spelling for text that differs only in case, spacing or Unicode form."""
    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return " ".join(plain.split()).lower()


def fold(name: str) -> str:
    """One spelling for a column's name, without the ' that files get before a formula."""
    return respell(name.replace("_", " ")).removeprefix("'")
