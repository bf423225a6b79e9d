"""Writing a model of data as a file that needs torch and nothing else."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.dataset import Batch, Context
from driftwork.core.errors import InputError
from driftwork.core.random import stream
from driftwork.methods.generative.base import Generative, Sampling
from driftwork.methods.generative.field import FieldModel
from driftwork.problems.data.codec import Codec, Label, Numeric
from driftwork.tasks.programs import save_program

_REFUSAL = (
    "This model cannot be exported. Your own parts must be written in torch, with no branch on a "
    "tensor's values, and x.shape[0] for len(x)"
)


def export_model(method: Generative, codec: Codec, path: Path, how: Sampling | None = None) -> str:
    """Write the map from standard normals, and any conditions, to draws; say how to use it."""
    if method.takes_tokens or method.base:
        raise InputError("masked_diffusion, and a model with its own base, cannot be exported.")
    how, notes = how or Sampling(), []
    if isinstance(method, FieldModel) and (how.solver or method.solver) in ("rk4", "dopri5"):
        how = replace(how, solver="midpoint", solver_steps=2 * method.steps("midpoint"))
        notes.append(f"It solves the ODE in {how.solver_steps} midpoint steps.")
    if method.is_random(how):
        notes.append("It draws more noise from torch's global generator.")
    # So that the file loads on a machine with no GPU. Loading moves what is stored beside weights.
    method = copy.deepcopy(method).cpu()
    method.load_state_dict(method.state_dict())
    module, size = _Program(method, codec, how), method.latent_size - 1
    given: list[Label | Numeric] = [*codec.labels[: codec.given], *codec.numbers]
    known = [each.high if isinstance(each, Numeric) else each.values[0] for each in given]

    def inputs(n: int) -> Any:
        noise = torch.randn(n, size, generator=stream(n, "export"))
        conditions = torch.tensor([known] * n, dtype=torch.float64)
        return {"noise": noise, "conditions": conditions} if given else noise

    load = save_program(module, path, inputs(19), inputs(23), _REFUSAL)
    call = f"torch.randn(n, {size})"
    if given:
        call = f'{{"noise": {call}, "conditions": c}}'
        names = ", ".join(codec.names[each.column] for each in given)
        notes.append(f"c is float64, with the columns {names}. An unknown one gives a row of nan.")
    if len(codec.shape) == 1:
        notes.append(f"The draws have the columns {', '.join(codec.names[: codec.width])}.")
    for name, levels in codec.levels.items():
        notes.append(f"{name}: {', '.join(f'{k} = {text}' for k, text in enumerate(levels))}.")
    shape = ", ".join(map(str, codec.shape))
    return "\n".join([f"{load}({call}) gives draws (n, {shape}).", *notes])


class _Program(nn.Module):
    """`Generative.generate`, in operations that torch can trace."""

    def __init__(self, method: Generative, codec: Codec, how: Sampling) -> None:
        super().__init__()
        # Of the method's three copies of its weights, only these are written.
        self.network, self._parts = method.selection.kept, (method, codec, how)

    def forward(self, inputs: Any) -> Tensor:
        method, codec, how = self._parts
        noise = (inputs["noise"] if isinstance(inputs, dict) else inputs).to(method.like.dtype)
        given = inputs["conditions"].double() if isinstance(inputs, dict) else noise[:, :0]
        codes, numbers, known = [noise[:, :0].long()], [noise[:, :0]], given.isfinite().all(-1)
        for i, label in enumerate(codec.labels[: codec.given]):
            same = given[:, i, None].isclose(given.new_tensor(label.values), rtol=1e-7, atol=0)
            codes.append(same.long().argmax(-1, keepdim=True))
            known = known & same.any(-1)
        for i, number in enumerate(codec.numbers, codec.given):
            value = given[:, i, None].log() if number.log else given[:, i, None]
            numbers.append(((value - number.centre) / number.scale).to(noise.dtype))
        context = Context(torch.cat(codes, 1), torch.cat(numbers, 1))
        context = method.found.labels.extend(context, noise)
        x = method.transform(noise[:, -method.noise_size :], context, how, None)  # type: ignore[arg-type]
        rows = codec.decoded(Batch(x, context))
        # As they were given, and not rounded to their column's grid.
        for i, number in enumerate(codec.numbers, codec.given):
            rows[:, number.column] = given[:, i]
        rows = rows[:, : codec.width].where(known[:, None], torch.nan).unflatten(1, codec.shape)
        return rows if codec.channels is None else rows.float()
