"""Writing a sampler as a file that needs neither driftwork nor the target's code."""

import functools
import warnings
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

_REFUSAL = (
    "This sampler cannot be exported. Bounds that depend on other parameters must be computed in "
    "torch, with no Python branch on their values"
)


class _InUserUnits(nn.Module):
    def __init__(self, sampler: nn.Module, density: Density, flat: nn.Module) -> None:
        super().__init__()
        self.sampler, self.flat = sampler, flat
        # Its methods alone: as a submodule, the density and its data would be written too.
        self.to_user, self.log_jacobian = density.to_user, density.log_jacobian

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        x, log_q = self.sampler(noise)
        return self.to_user(x), log_q - self.log_jacobian(x)


def _cat(parts: list[Tensor], dim: int = 0) -> Tensor:
    """As a sum of padded parts: under vmap, torch's own would fix the size of the batch."""
    sizes, later = [each.shape[dim] for each in parts], (0, 0) * (~dim % parts[0].ndim)
    pads = [(*later, sum(sizes[:i]), sum(sizes[i + 1 :])) for i in range(len(parts))]
    return functools.reduce(torch.add, map(nn.functional.pad, parts, pads))


_JOINS = {
    torch.ops.aten.cat.default: _cat,
    torch.ops.aten.stack.default: lambda parts, dim=0: _cat([p.unsqueeze(dim) for p in parts], dim),
}


class _Flat(Target, nn.Module):
    """The value zero, with the density's score as a graph, traced when a control first asks."""

    def __init__(self, density: Density, dtype: torch.dtype, scripted: bool) -> None:
        nn.Module.__init__(self)
        super().__init__(density.forward, density.dim, dtype=dtype)
        self.scripted = scripted

    def __call__(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x[:, 0])

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not hasattr(self, "score"):
            try:
                self.score = self._traced()
            except Exception as error:
                raise InputError(
                    "This sampler's control uses the target's score, which cannot be traced: that "
                    "needs a density in torch, with no Python branch on its values. Or train with "
                    "model.score=false, which all but model=cmcd allow."
                ) from error
        return self(x), self.score(x).nan_to_num(0.0, 0.0, 0.0)

    def _traced(self) -> Any:
        """A rare branch may be missed. That costs no accuracy: any control has exact weights."""
        x = torch.randn(self.dim + 7, self.dim, generator=stream(0, "score"), dtype=self.dtype)
        # On one point, since the density may read its batch's size; vmap frees that again.
        trace = make_fx(lambda x: self._log_density(x), _JOINS, _error_on_data_dependent_ops=False)
        (one := trace(x[:1])).graph.eliminate_dead_code()
        one.recompile()
        many = Target(torch.vmap(lambda row: one(row[None])[0]), self.dim)._differentiate
        score = make_fx(lambda x: many(x)[1], None, "symbolic", _allow_non_fake_inputs=True)(x)
        expected = self._differentiate(x[2:])[1]
        assert expected.any() and torch.allclose(score(x[2:]), expected, 1e-3, 1e-3, equal_nan=True)
        if not self.scripted:
            return score
        # torch.jit.trace would fix the batch's size, and TorchScript names no overloads.
        for node in score.graph.nodes:
            node.target = getattr(node.target, "overloadpacket", node.target)
        score.recompile()
        with warnings.catch_warnings(action="ignore"):
            return torch.jit.script(score)


def export_sampler(method: Any, density: Density, device: torch.device, path: Path) -> str:
    """Write the map from standard normals to draws and their log q; say how to use it."""
    if not (standalone := getattr(method, "standalone", None)):
        raise InputError("Only model=distill, and pis and the samplers like it, can be exported.")
    flat = _Flat(density, method.target.dtype, scripted=path.suffix.lower() == ".pt")
    module = _InUserUnits(sampler := standalone(flat), density, flat)
    noise = torch.randn(16, sampler.noise_size, generator=stream(0, "export"))
    try:
        # So that the file, which holds the bounds, loads on a machine with no GPU.
        density.cpu()
        with torch.no_grad():
            load = save_program(module, path, noise[:5], noise[5:], _REFUSAL)
    finally:
        density.to(device)
    draw = f"{load}(torch.randn(n, {sampler.noise_size}))"
    return f"x, log_q = {draw}\nlog_weight = log_density(x) - log_q"
