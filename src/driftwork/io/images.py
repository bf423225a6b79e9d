"""Records from a folder of images, or a TIFF stack. Subfolders are the column `label`."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, ImageSequence

from driftwork.core.errors import InputError
from driftwork.devices.memory import require_memory
from driftwork.io.atomic import files_under
from driftwork.io.frames import attach
from driftwork.io.names import counted
from driftwork.io.records import Records, numbered

_LARGEST, _WHITE = 128, 2**16 - 1
# Pillow also registers formats that it cannot decode, such as HDF5, and some that are no pictures.
_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".tif", ".tiff", ".bmp"),
    *(".gif", ".webp", ".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".tga", ".pcx", ".qoi"),
    *(".ico", ".dds", ".sgi", ".fits", ".fit", ".psd"),
)
# In other formats, further frames are previews or layers.
_STACKS = ("TIFF", "GIF", "PNG", "WEBP", "AVIF")


def read_images(path: Path, size: int | None) -> Records:
    """Each frame is a row. With `size`, it is cropped to its central square and resized."""
    folder = path if path.is_dir() else path.parent
    visible = files_under(path) if path.is_dir() else [Path(path.name)]
    files = [each for each in visible if each.suffix.lower() in _SUFFIXES]
    if not files:
        raise InputError(f"{path} is a folder with no images in it.")
    images: list[np.ndarray] = []
    owners: list[tuple[Path, int]] = []
    reduced = False
    for done, file in enumerate(files):
        with _opened(folder / file) as opened:
            reduced |= bool(re.search(r"RGB.?;16", _raw_mode(opened)))
            count = getattr(opened, "n_frames", 1) if opened.format in _STACKS else 1
            for frame, image in zip(range(count), ImageSequence.Iterator(opened), strict=False):
                images.append(pixels := _pixels(folder / file, image, size))
                owners.append((file, frame))
                if not frame and (count > 1 or not done):
                    rows = len(images) + count + len(files) - done
                    require_memory(6 * pixels.nbytes * rows, f"The images of {path}")
                if pixels.shape[:2] != images[0].shape[:2] or pixels.dtype != images[0].dtype:
                    raise InputError(
                        f"{folder / file} is {_describe(pixels)}, but {files[0]} is "
                        f"{_describe(images[0])}. Images of one depth can be given one size with "
                        "data.size=32."
                    )
    body = np.stack(np.broadcast_arrays(*images))
    body = body[..., 0] if (body == body[..., :1]).all() else body
    records = Records(str(path), body, numbered(body[0].size))
    names, frames = zip(*((file.as_posix(), frame) for file, frame in owners), strict=True)
    stacked = any(frames)
    records.others = lambda: [("file", np.array(names)), ("frame", np.array(frames))][: 1 + stacked]
    records.notes.append(
        f"Read {counted(len(body), 'image')}, in the order of their paths"
        + f" and of the frames in {counted(len(files), 'file')}" * stacked
        + "."
    )
    if reduced:
        records.notes.append("Of 16-bit colours the upper 8 bits are read. An .npy file keeps all.")
    if others := [str(each) for each in visible if each.suffix.lower() not in _SUFFIXES]:
        records.notes.append(
            f"Left out {counted(len(others), 'file')} of another kind, such as {others[0]}."
        )
    labels = [file.parent.as_posix() if file.parent.name else None for file, _ in owners]
    return attach(records, {"label": np.array(labels, object)} if any(labels) else {})


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except (OSError, EOFError, SyntaxError, TypeError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be read as an image.") from error


def _pixels(file: Path, image: Image.Image, size: int | None) -> np.ndarray:
    """`(height, width, channels)`. What is transparent becomes white."""
    if size is None and max(image.size) > _LARGEST:
        raise InputError(
            f"{file} is {image.width} × {image.height} pixels, above the limit of {_LARGEST}. "
            "Resize the images with data.size=32."
        )
    image = ImageOps.exif_transpose(_with_deep_grey(image))
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversions clip at 255.
        grey = np.array(image, np.float32)
        if "transparency" in image.info:
            grey[grey == image.info["transparency"]] = _WHITE
        image = Image.fromarray(grey)
    else:
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    return np.atleast_3d(np.asarray(ImageOps.fit(image, (size, size)) if size else image))


def _with_deep_grey(image: Image.Image) -> Image.Image:
    """Of 16-bit grey with alpha Pillow keeps 8 bits, so its four bytes are read as four colours."""
    if not isinstance(image, ImageFile.ImageFile) or _raw_mode(image) != "LA;16B":
        return image
    image.tile = [image.tile[0]._replace(args="RGBA")]
    grey, alpha = np.moveaxis(np.array(image).view(">u2").astype(np.float32), -1, 0)
    return Image.fromarray(_WHITE + (grey - _WHITE) * (alpha / _WHITE))


def _raw_mode(image: Image.Image) -> str:
    """How the pixels are stored. It is known only until they are decoded."""
    return next((str(tile.args) for tile in getattr(image, "tile", [])), "")


def _describe(pixels: np.ndarray) -> str:
    depth = "8 bits" if pixels.dtype == np.uint8 else "more than 8 bits"
    return f"{pixels.shape[1]} × {pixels.shape[0]} pixels of {depth}"
