import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from driftwork import InputError
from driftwork.io.files import read_records
from driftwork.io.reading import Reading

DEEP = np.random.RandomState(0).randint(1, 4096, size=(3, 6, 5)).astype(np.uint16)


@pytest.fixture(autouse=True)
def _folder(_in_scratch_folder):
    Path("in").mkdir()


def write_png(path, pixels, colour_type):
    """Pillow cannot write 16 bits in several channels."""
    head = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = [b"IHDR" + head, b"IDAT" + body, b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_sixteen_bits_survive_transparency():
    Image.fromarray(DEEP[0]).save("in/0.png")
    Image.fromarray(DEEP[1]).save("in/1.png", transparency=int(DEEP[1, 0, 0]))
    alpha = np.full((6, 5), 65535)
    alpha[2, 3] = 0
    write_png("in/2.png", np.dstack([DEEP[2], alpha]), 4)
    expected = DEEP.copy()
    expected[1, 0, 0] = expected[2, 2, 3] = 65535
    np.testing.assert_array_equal(read_records("in", Reading()).body, expected)


def test_deep_colours_say_that_they_are_reduced():
    write_png("in/0.png", 16 * np.moveaxis(DEEP, 0, -1), 2)
    records = read_records("in", Reading())
    np.testing.assert_array_equal(records.body[0], np.moveaxis(DEEP, 0, -1) >> 4)
    assert "upper 8 bits" in " ".join(records.notes)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_each_page_of_a_stack_is_a_row(compression):
    first, *rest = map(Image.fromarray, DEEP)
    first.save("in/a.tif", save_all=True, append_images=rest, compression=compression)
    first.save("in/b.tif")
    records = read_records("in", Reading())
    np.testing.assert_array_equal(records.body, DEEP[[0, 1, 2, 0]])
    assert dict(records.others())["frame"].tolist() == [0, 1, 2, 0]
    np.testing.assert_array_equal(read_records("in/a.tif", Reading()).body, DEEP)


def test_linked_folders_are_read_once():
    Path("elsewhere").mkdir()
    Image.fromarray(DEEP[0]).save("elsewhere/__0.png")
    Path("in/linked").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../in")
    records = read_records("in", Reading())
    assert (len(records), records.levels) == (1, {"label": ["linked"]})


def test_stray_files_are_named_and_a_damaged_image_is_refused():
    Image.fromarray(DEEP[0]).save("in/0.png")
    for name in ("a.h5", "b.mpg", "c.eps"):
        Path("in", name).write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    assert "3 files of another kind, such as a.h5" in read_records("in", Reading()).notes[-1]
    Path("in/1.png").write_bytes(Path("in/0.png").read_bytes()[:60])
    with pytest.raises(InputError, match=r"1.png cannot be read"):
        read_records("in", Reading())
