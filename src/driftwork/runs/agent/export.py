"""Writing a policy as a file that needs torch and nothing else."""

import copy
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from driftwork.core.environment import Field
from driftwork.core.files import replacing
from driftwork.nn.policy import Policy

FORMATS = (".pt2", ".pt")


class _Standalone(nn.Module):
    """From an observation as the environment gives it to an action as the environment takes it."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, self.spaces = policy, policy.spaces

    def forward(self, observation: Tensor | dict[str, Tensor]) -> Tensor:
        rows = torch.cat([self._flat(observation, field) for field in self.spaces.fields], -1)
        return self.spaces.actions(_led_like(self.policy(rows.reshape(-1, self.spaces.size)), rows))

    def _flat(self, observation: Tensor | dict[str, Tensor], field: Field) -> Tensor:
        x = observation[field.name] if isinstance(observation, dict) else observation
        for axis, size in enumerate(field.shape, -len(field.shape)):
            # This view fails on a wrong size, which a trace would otherwise read as something else.
            x = x.unflatten(axis, (size,))
        x = x.flatten(-len(field.shape)) if field.shape else x.unsqueeze(-1)
        return x.to(self.policy.like.dtype)


@torch.jit.script_if_tracing
def _led_like(actions: Tensor, rows: Tensor) -> Tensor:
    """A trace alone would fix the number of leading axes."""
    return actions.reshape(list(rows.shape[:-1]) + [actions.shape[-1]])  # noqa: RUF005


def export_policy(policy: Policy, path: Path) -> None:
    """A `.pt2` file is for `torch.export.load`, and a `.pt` file for `torch.jit.load`."""
    module, fields = _Standalone(copy.deepcopy(policy).cpu()).eval(), policy.spaces.fields
    batch = {
        field.name: torch.tensor([field.starts] * 2).view(2, *field.shape)
        if field.counts
        else torch.zeros(2, *field.shape, dtype=policy.like.dtype)
        for field in fields
    }
    example = batch if fields[0].path else batch[""]
    module(example)
    with replacing(path) as file, warnings.catch_warnings():
        # torch marks TorchScript as deprecated, but it is what libtorch and older versions load.
        warnings.simplefilter("ignore")
        if path.suffix.lower() == ".pt":
            torch.jit.save(torch.jit.trace(module, (example,)), file)
        else:
            free = {0: torch.export.Dim("batch")}
            shapes = dict.fromkeys(batch, free) if fields[0].path else free
            program = torch.export.export(module, (example,), dynamic_shapes=(shapes,))
            torch.export.save(program, file)
