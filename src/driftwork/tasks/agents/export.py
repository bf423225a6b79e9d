"""Writing a policy as a file that needs torch and nothing else."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn

from driftwork.core.environment import ObservationPart
from driftwork.nn.policy import Policy
from driftwork.tasks.programs import save_program


class _StandalonePolicy(nn.Module):
    """From an observation as the environment gives it to an action as the environment takes it."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, self.spaces = policy, policy.spaces

    def forward(self, observation: Tensor | dict[str, Tensor]) -> Tensor:
        rows = torch.cat([self._flat(observation, field) for field in self.spaces.fields], -1)
        return self.spaces.actions(_led_like(self.policy(rows.reshape(-1, self.spaces.size)), rows))

    def _flat(self, observation: Tensor | dict[str, Tensor], field: ObservationPart) -> Tensor:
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


def export_policy(policy: Policy, path: Path) -> str:
    """Write the file, and return the lines that show how it is used."""
    module, fields = _StandalonePolicy(copy.deepcopy(policy).cpu()), policy.spaces.fields
    batch = {
        field.name: torch.tensor([field.starts] * 2).view(2, *field.shape)
        if field.counts
        else torch.zeros(2, *field.shape, dtype=policy.like.dtype)
        for field in fields
    }
    example = batch if fields[0].path else batch[""]
    load = save_program(module, path, example, example, "This policy cannot be exported")
    batched = ", with a batch axis first" * (path.suffix.lower() == ".pt2")
    return f"actions = {load}(observations)\n# Observations are float32 tensors{batched}."
