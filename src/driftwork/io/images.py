"""Records from a folder of images. Its subfolders, if any, are the column `label`."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from driftwork.core.errors import InputError
from driftwork.core.memory import require_memory
from driftwork.io.arrays import attach
from driftwork.io.records import Records, numbered

_LARGEST = 128


def read_images(folder: Path, size: int | None) -> Records:
    """With `size`, each image is cropped to its central square and resized."""
    readable = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    found = sorted(each.relative_to(folder) for each in folder.rglob("*") if each.is_file())
    visible = [each for each in found if not any(p.startswith((".", "__")) for p in each.parts)]
    files = [each for each in visible if each.suffix.lower() in readable]
    if not files:
        raise InputError(f"{folder} is a folder with no images in it.")
    first = _pixels(folder / files[0], size)
    require_memory(6 * first.nbytes * len(files), f"The images of {folder}")
    images = [first]
    for file in files[1:]:
        images.append(_pixels(folder / file, size))
        if images[-1].shape[:2] != first.shape[:2] or images[-1].dtype != first.dtype:
            raise InputError(
                f"{folder / file} is {_describe(images[-1])}, but {files[0]} is "
                f"{_describe(first)}. Images of one depth can be given one size with data.size=32."
            )
    body = np.stack(np.broadcast_arrays(*images))
    body = body[..., 0] if (body == body[..., :1]).all() else body
    records = Records(str(folder), body, numbered(body[0].size))
    records.notes.append(f"Read {len(files):,} images, in the order of their paths.")
    if others := [str(each) for each in visible if each.suffix.lower() not in readable]:
        records.notes.append(
            f"Left out {len(others)} files that are no images, such as {others[0]}."
        )
    labels = [each.parent.as_posix() if each.parent.name else None for each in files]
    return attach(records, {"label": labels} if any(labels) else {})


def _pixels(file: Path, size: int | None) -> np.ndarray:
    """`(height, width, channels)`. What is transparent becomes white."""
    try:
        with Image.open(file) as opened:
            if size is None and max(opened.size) > _LARGEST:
                raise InputError(
                    f"{file} is {opened.width} × {opened.height} pixels, above the limit of "
                    f"{_LARGEST}. Resize the images with data.size=32."
                )
            image = ImageOps.exif_transpose(opened)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be read as an image.") from error
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    deep = image.mode.startswith(("I", "F"))
    image = image.convert("F" if deep else "L" if image.mode in ("1", "L") else "RGB")
    return np.atleast_3d(np.asarray(ImageOps.fit(image, (size, size)) if size else image))


def _describe(pixels: np.ndarray) -> str:
    depth = "8 bits" if pixels.dtype == np.uint8 else "more than 8 bits"
    return f"{pixels.shape[1]} × {pixels.shape[0]} pixels of {depth}"
