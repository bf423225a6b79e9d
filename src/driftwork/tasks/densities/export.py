"""Writing a sampler as a file that needs neither driftwork nor the target."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from driftwork.core.errors import InputError
from driftwork.core.random import stream
from driftwork.core.target import Target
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


class _Flat(Target):
    """The value zero, with the density's score as a graph of torch's own operations."""

    def __init__(self, density: Density, dtype: torch.dtype) -> None:
        super().__init__(density.forward, density.dim, dtype=dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x[:, 0])

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self(x), self._score(x).nan_to_num(0.0, 0.0, 0.0)

    @functools.cached_property
    def _score(self) -> Callable[[Tensor], Tensor]:
        """Traced when a control first asks. Any function of x would keep the weights exact."""
        x = torch.randn(self.dim + 7, self.dim, generator=stream(0, "score"), dtype=self.dtype)
        try:
            trace = make_fx(
                lambda x: self._differentiate(x)[1],
                tracing_mode="symbolic",
                _allow_non_fake_inputs=True,
            )
            score = trace(x)
            torch.testing.assert_close(score(x[2:]), self._differentiate(x[2:])[1], equal_nan=True)
            assert score(x).any()
        except Exception as error:
            raise InputError(
                "This sampler's control uses the target's score, which cannot be traced: the "
                "density must be written in torch, with no Python branch on its values. Except "
                "for model=cmcd, train with model.score=false to do without the score."
            ) from error
        return score


def export_sampler(method: Any, density: Density, device: torch.device, path: Path) -> None:
    """The file takes standard normals `(n, noise_size)`, and gives draws and their log q."""
    if not (standalone := getattr(method, "standalone", None)):
        raise InputError("Only model=distill, and pis and the samplers like it, can be exported.")
    module = _InUserUnits(sampler := standalone(_Flat(density, method.target.dtype)), density)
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
