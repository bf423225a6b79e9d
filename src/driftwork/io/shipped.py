"""Where the configs and data that come with the package are."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """`conf` or `data`: inside the package in a wheel, and at the root in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / folder if (package / folder).is_dir() else package.parents[1] / folder
