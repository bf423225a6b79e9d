"""Writing a sampler as a file that needs neither driftwork nor the target."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.method import Method
from driftwork.core.random import stream
from driftwork.problems.densities.base import Density
from driftwork.tasks.programs import save_program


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


def export_sampler(method: Method, density: Density, device: torch.device, path: Path) -> None:
    """The file takes standard normals `(n, noise_size)`, and gives draws and their log q."""
    if not (standalone := getattr(method, "standalone", None)):
        raise InputError("Of the samplers, only model=distill can be exported.")
    module = _InUserUnits(sampler := standalone(), density)
    noise = torch.randn(16, sampler.noise_size, generator=stream(0, "export"))
    example, other = noise.split([5, 11])

    def check(program: Any) -> None:
        # A trace takes whatever NumPy computed for its example to be a constant.
        torch.testing.assert_close(program(other), module(other), rtol=1e-3, atol=1e-3)

    try:
        # So that the file, which holds the bounds, loads on a machine with no GPU.
        density.cpu()
        save_program(module, example, path, check)
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            "This sampler cannot be exported. Bounds that depend on other parameters must be "
            f"computed in torch, with no Python branch on their values ({type(error).__name__})."
        ) from error
    finally:
        density.to(device)
