"""Draws of a model of data, as the user's columns, text and images."""

import math
from pathlib import Path

import numpy as np
from einops import rearrange

from driftwork.core.results import Draws
from driftwork.io.atomic import replacing, write_text
from driftwork.problems.data.codec import Codec
from driftwork.tasks.sample_files import write_file


def write(path: Path, codec: Codec, draws: Draws) -> None:
    if path.suffix.lower() == ".txt":
        write_text(path, "".join(line + "\n" for line in lines(codec, draws.x.numpy())))
    elif path.suffix.lower() == ".png":
        from PIL import Image

        picture = sheet(codec, draws.x.flatten(1).numpy(), math.ceil(len(draws.x) ** 0.5))
        with replacing(path) as file:
            Image.fromarray((255 * picture).round().astype(np.uint8)).save(file, "png")
    else:
        write_file(path, _arrays(codec, draws), lambda: columns(codec, draws))


def columns(codec: Codec, draws: Draws) -> list[tuple[str, np.ndarray]]:
    """Text as text and whole numbers as integers. Lines of text are one column."""
    body = draws.x.flatten(1).numpy()
    if codec.joiner is not None:
        return [("text", np.array(lines(codec, body), object))]
    if codec.words:
        body = np.array(codec.words, object)[body]
    values = [*body.T, *(() if draws.beside is None else draws.beside.numpy().T)]
    return [(name, _typed(codec, name, v)) for name, v in zip(codec.names, values, strict=True)]


def lines(codec: Codec, tokens: np.ndarray) -> list[str]:
    words = np.array(codec.words, object)[tokens] if codec.words else tokens.astype(str)
    return [
        (" " if codec.joiner is None else codec.joiner).join(filter(None, row)) for row in words
    ]


def sheet(codec: Codec, values: np.ndarray, across: int) -> np.ndarray:
    """Flat images side by side as one picture, with values from 0 to 1."""
    low, high = codec.numeric[0].low, codec.numeric[0].high
    images = (values[:, codec.pixels] - low) / (high - low)
    images = np.pad(
        images, [(0, -len(images) % across), (0, 0), (0, 1), (0, 1)], constant_values=0.5
    )
    picture = rearrange(images, "(r k) c h w -> (r h) (k w) c", k=across)[:-1, :-1]
    return picture[..., :3] if picture.shape[-1] >= 3 else picture[..., 0]


def _arrays(codec: Codec, draws: Draws) -> dict[str, np.ndarray]:
    """`x` holds text as codes, which index `levels_NAME` or `words`."""
    arrays, own = {"x": draws.x.numpy()}, codec.names[: codec.width]
    if len(codec.shape) == 1:
        arrays["names"] = np.array(own)
    if codec.words:
        arrays["words"] = np.array(codec.words)
    arrays |= {
        f"levels_{name}": np.array(text) for name, text in codec.levels.items() if name in own
    }
    if draws.beside is not None:
        for name, values in zip(codec.names[codec.width :], draws.beside.numpy().T, strict=True):
            typed = _typed(codec, name, values)
            key = name + "_" * (name in (*arrays, "file", "allow_pickle"))
            arrays[key] = typed.astype(str) if typed.dtype == object else typed
    return arrays


def _typed(codec: Codec, name: str, values: np.ndarray) -> np.ndarray:
    if name in codec.levels:
        return np.array(codec.levels[name], object)[values.astype(int)]
    whole = values.dtype.kind == "f" and not (values % 1).any() and abs(values).max() < 2**53
    return values.astype(np.int64) if whole else values
