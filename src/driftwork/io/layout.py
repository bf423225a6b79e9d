"""Finding the header and the first row of a table."""

import itertools
import re
from collections import Counter

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.cells import Kind
from driftwork.io.names import fold, line_numbers
from driftwork.io.preview import DELIMITERS, Preview, Row, preview
from driftwork.io.reading import Reading
from driftwork.io.records import numbered
from driftwork.io.rows import BLANKS, PLUMED, Layout, split
from driftwork.io.text import TextFile


def find_layout(file: TextFile, how: Reading) -> Layout:
    top, option = preview(file, how), how.option("header")
    data = [row for row in top.rows if top.is_data(row)]
    # Lines such as "Gain,10" above a header look like rows with gaps.
    full = next((row for row in data if row.extent >= top.extent), None)
    header = _row_of_names(top, [r for r in top.rows if not full or r.line < full.line], how)
    first = next((r for r in data if not header or r.line > header.line), header or top.rows[0])
    names, named_by, notes = list[str](), "header", []
    if how.header is False:
        header = None
    elif header is None:
        header, names, named_by = _other_header(file, top, first, full, how)
    if header and not names:
        names = header.cells[: max(header.extent, top.extent)]
        names[0] = names[0].removeprefix("# ")

    # Between a comment that is the header and the first row there are only more comments.
    start = header.end if header and not (header.marked and data) else first.line - 1
    skipped = [r.line for r in top.rows if r.line <= start and r is not header]
    if header and not header.marked:
        if re.search(r"(?m)^-?\d", "\n".join(names)) and how.header is None:
            notes.append(f"Line {header.line} is read as names. If it is data, add {option}=false.")
        if len(names) > len(header.cells):
            notes.append(f"Line {header.line} is one name short, so column 1 names the rows.")
        units = [row for row in top.rows if start < row.line < first.line and not row.marked]
        if units and top.numeric.sum() > 1 and all(_is_units(top, row) for row in units):
            start, skipped = units[-1].end, skipped + [row.line for row in units]
    if skipped:
        notes.append(f"Skipped the text above the table ({line_numbers(skipped)}).")
    if not names:
        names, named_by = numbered(max(row.extent for row in top.even)), ""
        start = start if skipped else 0
        if how.header is None:
            notes.append(
                f"Line {first.line} is read as data, so the columns are called x0, x1, ... "
                f"If it holds their names, add {option}=true."
            )
    numbered(len(names))
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{file.path} has more than one column named {twice[0]!r}.")
    repeat = header.cells[: header.extent] if header and Kind.TEXT in header.kinds else None
    return Layout(top.delimiter, names, start, repeat, bool(top.numeric[0]), named_by, notes)


def _row_of_names(top: Preview, above: list[Row], how: Reading) -> Row | None:
    """Of the rows above the data, the one that spans the columns best."""
    numeric, expected = top.numeric.any(), {*map(fold, how.conditions + (how.only or []))}
    # Under a title, a table starts after an empty line.
    gaps = [b.line for a, b in itertools.pairwise(above) if b.line > a.end + 1 and numeric]
    filled = any(row.extent == top.width for row in top.even)

    def spans(row: Row) -> bool:
        if top.is_data(row) or (row.marked and (numeric or top.delimiter == BLANKS)):
            return False
        if top.delimiter in (BLANKS, " "):
            return len(row.cells) == top.width
        if len(row.cells) == top.width - 1 and filled:
            return False
        return len(row.cells) >= top.extent and row.extent >= min(top.extent, 2)

    def merit(row: Row) -> tuple[int, ...]:
        return (
            not expected.isdisjoint(map(fold, row.cells)),
            min(row.extent, top.extent),
            row.extent <= top.width,
            -top.count(row, row.kinds != Kind.TEXT),
            sum(gap <= row.line for gap in gaps),
            -row.line,
        )

    return max(filter(spans, above), key=merit, default=None)


def _other_header(
    file: TextFile, top: Preview, first: Row, full: Row | None, how: Reading
) -> tuple[Row | None, list[str], str]:
    """One that is a name short, of numbers, or in a comment; with its names, if not its cells."""
    above = [row for row in top.rows if row.line < first.line]
    short = [row for row in top.rows if full and row.line < full.line][-1:]
    if short and _lacks_a_name(top, short[0]):
        return short[0], ["", *short[0].cells], "header"
    if _is_numeric_header(top, first, how):
        return first, [], "header"
    if above and _is_too_short(top, above[-1], first):
        raise InputError(
            f"{file.path}, line {above[-1].line} has {len(above[-1].cells)} cells, but the rows "
            f"below it have {top.width}. Name every column, and quote numbers with commas. If it "
            f"is a title, add {how.option('header')}=false."
        )
    for row in above:
        if (line := top.lines[row.line - 1]).startswith(PLUMED):
            return row, line.removeprefix(PLUMED).split(), "header"
    # Comments such as "units: m" may stand between NumPy's header and the rows.
    plain = [row for row in above if not re.search("[:=]", top.lines[row.line - 1])][-1:]
    if plain and (names := _names_in_comment(top, plain[0])):
        return plain[0], names, "comment"
    return (first if how.header or _has_a_heading(top, first) else None), [], "header"


def _is_numeric_header(top: Preview, row: Row, how: Reading) -> bool:
    """Whether a row of numbers names the columns: 0, 1, 2 as pandas does, or years."""
    below = [each for each in top.rows if each.line > row.line]
    names = [cell for cell in row.cells if cell]
    if len(names) > 1 and names in ([str(i) for i in range(len(names))], how.only):
        return True
    if not row.cells[0] and len(names) == top.width - 1:
        return _are_row_names(below)
    steps = {*np.diff(row.numbers)} if (row.kinds == Kind.WHOLE).all() else {0}
    regular = (
        names == ["0"] or steps == {1} or (len(names) > 2 and len(steps - {0}) == len(steps) == 1)
    )
    whole = (re.fullmatch(r"-?\d+", cell) for each in below for cell in each.cells)
    return bool(regular and below and not any(whole))


def _has_a_heading(top: Preview, row: Row) -> bool:
    """Whether a row with numbers has text that its column lacks, as in country,2019,2020."""
    below = [each.cells for each in top.rows if each.line > row.line]
    new = any(
        all(cells[i : i + 1] != [row.cells[i]] for cells in below)
        for i in np.flatnonzero(row.kinds == Kind.TEXT)
    )
    rising = len(row.numbers) > 2 and (np.diff(row.numbers) > 0).all()
    return new and bool(rising or not (row.numbers % 1).any())


def _lacks_a_name(top: Preview, row: Row) -> bool:
    """Whether a row is a header with no cell above the names of the rows, as R writes it."""
    below = [each for each in top.rows if each.line > row.line and not each.marked]
    if row.marked or len(row.cells) != top.width - 1 or not _are_row_names(below):
        return False
    if top.is_data(row):
        return not top.numeric[0] and row.kinds[0] != Kind.TEXT
    # Between commas the extra cell may come from a decimal comma, unless R has quoted it.
    return top.delimiter != "," or not top.numeric[0] or top.lines[below[0].line - 1][0] == '"'


def _are_row_names(rows: list[Row]) -> bool:
    names = {row.cells[0] for row in rows if row.kinds[0] in (Kind.WHOLE, Kind.TEXT)}
    return 0 < len(names) == len(rows)


def _is_too_short(top: Preview, row: Row, first: Row) -> bool:
    """Whether a row is more like a header that does not fit than like a title."""
    short = top.width - len(row.cells)
    near = short == 1 or (short > 0 and top.delimiter != BLANKS)
    return near and not row.marked and row.extent > 1 and row.end + 1 == first.line


def _is_units(top: Preview, row: Row) -> bool:
    return len(row.cells) >= top.extent and not top.count(row, row.kinds <= Kind.INFINITE)


def _names_in_comment(top: Preview, row: Row) -> list[str]:
    """Its words, if it has one for each column."""
    line = top.lines[row.line - 1].strip()
    if not line.startswith("#") or len(row.numbers) > top.width / 2:
        return []
    for delimiter in DELIMITERS:
        names = [cell.strip() for cell in next(split([line.removeprefix("# ")], delimiter))]
        if len(names) == top.width and (len(names) > 1 or delimiter == BLANKS):
            return names
    return []
