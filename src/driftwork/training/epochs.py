"""What stands in for a data loader, when a method draws its own batches."""

from collections.abc import Iterator
from typing import Any


class Epoch:
    """The numbers of `length` batches. Lightning's callbacks and schedulers act between epochs."""

    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.length))

    def state_dict(self) -> dict[str, Any]:
        """Empty, as a batch depends on the step alone. Without it, resuming gives a warning."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
