"""Refuses sizes that cannot fit, before any work is done on them."""

import psutil

from driftwork.core.errors import InputError


def require_memory(size: float, what: str) -> None:
    """Raise unless `size` bytes fit in this machine's memory; `what` names the option to lower."""
    total = psutil.virtual_memory().total
    if size > total:
        raise InputError(
            f"{what} would need about {size / 1e9:,.0f} GB of memory; "
            f"this machine has {total / 1e9:.0f} GB."
        )
