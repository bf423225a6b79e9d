"""Refuses sizes that cannot fit, before any work is done on them."""

import math
from pathlib import Path

import psutil

from driftwork.core.errors import InputError

# psutil tells the host's memory, of which a container may be allowed a small part.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(size: float, what: str) -> None:
    """Raise unless `size` bytes fit in this machine's memory; `what` names the option to lower."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    total = min(psutil.virtual_memory().total, int(limit) if limit.isdigit() else math.inf)
    if size > total:
        raise InputError(
            f"{what} would need about {size / 1e9:,.0f} GB of memory; "
            f"this machine has {total / 1e9:.0f} GB."
        )
