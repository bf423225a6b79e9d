"""A user's text file, which may be compressed, as a stream of lines."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from driftwork.core.errors import InputError
from driftwork.io.reading import Reading
from driftwork.io.suffixes import COMPRESSED

MAX_BYTES = 2_000_000_000
# What spreadsheets and editors save. Among all its code pages, the detector is often wrong.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac_roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp874", "cp932", "cp949", "gb18030", "big5"),
)


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack the one to read.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = dict(
    zip(COMPRESSED, (gzip.open, bz2.open, lzma.open, _only_member), strict=True)
)


class TextFile:
    """It can be read many times over. `notes` name its encoding, if that had to be guessed."""

    def __init__(self, path: Path, how: Reading) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such file.")
        self.path, self.notes = path, list[str]()
        self._advice = f"Name its encoding with {how.option('encoding')}=, such as cp1252."
        self.require_small(path.stat().st_size)
        self.encoding = how.encoding or self._detected()

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[str]]:
        with self._bytes() as raw:
            try:
                file = io.TextIOWrapper(raw, self.encoding)
            except LookupError as error:
                raise InputError(f"There is no encoding called {self.encoding!r}.") from error
            try:
                if file.read(1) != "\N{BYTE ORDER MARK}":
                    file.seek(0)
                yield file
            except UnicodeError as error:
                raise InputError(
                    f"{self.path} is not all text in {self.encoding}. {self._advice}"
                ) from error

    @contextlib.contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        opener = _OPENERS.get(self.path.suffix.lower(), lambda path: path.open("rb"))
        try:
            with opener(self.path) as file:
                yield file
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.path} cannot be read: {error}.") from error

    def _detected(self) -> str:
        with self._bytes() as file:
            while block := file.read(2**17) + file.readline(2**17):
                self.require_small(file.tell())
                if not block.isascii():
                    break
            else:
                return "utf-8"
        import chardet

        # Digits and repeats would drown the few letters that tell one code page from another.
        words = b" ".join(dict.fromkeys(re.findall(rb"[^\d,;\t\r\n]+", block)))
        found = chardet.detect(words, max_bytes=len(words), include_encodings=_ENCODINGS)
        if not (encoding := found["encoding"]):
            raise InputError(f"{self.path} is not a text file. Save the table as CSV or Parquet.")
        if not encoding.lower().startswith("utf"):
            self.notes.append(f"Read as {encoding}. Are letters wrong? {self._advice}")
        return encoding

    def require_small(self, size: int) -> None:
        if size > MAX_BYTES:
            raise InputError(
                f"{self.path} is larger than the limit of {MAX_BYTES // 10**9} GB for text. Save "
                "its numbers as an .npy file, which may have any size."
            )
