"""Writing a sampler as a file that needs neither driftwork nor the target."""

from pathlib import Path

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.method import Method
from driftwork.problems.densities.base import Density
from driftwork.runs.programs import save_program


class _InUserUnits(nn.Module):
    def __init__(self, sampler: nn.Module, density: Density) -> None:
        super().__init__()
        # Its methods alone: as a submodule, the density and its data would be written too.
        self.sampler, self.to_user, self.log_jacobian = (
            sampler,
            density.to_user,
            density.log_jacobian,
        )

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        x, log_q = self.sampler(noise)
        return self.to_user(x), log_q - self.log_jacobian(x)


def export_sampler(method: Method, density: Density, path: Path) -> None:
    """The file takes standard normals `(n, 2 d + 1)`, and gives draws and their log q."""
    if not (standalone := getattr(method, "standalone", None)):
        raise InputError("Of the samplers, only model=distill can be exported.")
    save_program(_InUserUnits(standalone(), density), torch.zeros(3, 2 * density.dim + 1), path)
