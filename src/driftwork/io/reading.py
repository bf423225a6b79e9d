"""What the reader of a file is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file.

    Attributes:
        group: The config group whose options the messages name; "" for a command's own.
        key, decimal, header, encoding, size, length: As in `conf/data/file.yaml`.
        tokens: "characters" or "words", if the model wants sequences.
        conditions: The columns of a table that are not tokens even so.
        categorical: Columns that are text unless every cell is a plain number.
        skipped: Columns whose cells do not matter.
        only: If given, the columns that do.
        levels: The categories that a trained model knows, by column.
        na_values: The words that stand for a missing value in text, in lower case, if known.
        codes: Digits such as 01234 and 20240131 may be text, and not numbers.
        aligned: Each row of the file gives one record, even if it is empty.
    """

    group: str = "data"
    key: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    size: int | None = None
    length: int | None = None
    tokens: str | None = None
    conditions: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    only: list[str] | None = None
    levels: Mapping[str, list[str]] | None = None
    na_values: list[str] | None = None
    codes: bool = True
    aligned: bool = False

    def option(self, name: str) -> str:
        """An option as the user types it."""
        return f"{self.group}.{name}".lstrip(".")
