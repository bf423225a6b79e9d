"""Several small networks that are evaluated as one."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


class NetworkEnsemble(nn.Module):
    """Networks of the same sizes, from `(n, inputs)` to `(copies, n, outputs)`."""

    def __init__(self, members: list[nn.Module]) -> None:
        super().__init__()
        self.members, self.copies = nn.ModuleList(members), len(members)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members])

    def tensors(self) -> list[Tensor]:
        return [*self.parameters()]

    def scale_output(self, factor: float) -> None:
        """Left to training, since an arbitrary network need not end in a linear layer."""

    @torch.no_grad()
    def move_towards(self, other: "NetworkEnsemble", share: float) -> None:
        torch._foreach_lerp_(self.tensors(), other.tensors(), share)


class MLPEnsemble(NetworkEnsemble):
    """`copies` ReLU networks, from `(n, sizes[0])` to `(copies, n, sizes[-1])`.

    At these sizes a call costs more than its arithmetic, so each layer is one batched product.
    """

    gain: Tensor
    shift: Tensor

    def __init__(self, copies: int, sizes: list[int], layer_norm: bool = False) -> None:
        super().__init__([])
        self.copies, self.layer_norm = copies, layer_norm
        # torch's layer norm is twice as fast on a CPU when it is given a gain and a shift.
        self.register_buffer("gain", torch.ones(sizes[1]), persistent=False)
        self.register_buffer("shift", torch.zeros(sizes[1]), persistent=False)
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            for name, rows in (("weight", inputs), ("bias", 1)):
                values = torch.empty(copies, rows, outputs).uniform_(-1, 1) / inputs**0.5
                self.register_parameter(f"{name}{layer}", nn.Parameter(values))

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(self.copies, -1, -1)
        *hidden, weight, bias = self.tensors()
        for w, b in zip(hidden[::2], hidden[1::2], strict=True):
            x = torch.baddbmm(b, x, w)
            if self.layer_norm:
                x = functional.layer_norm(x, w.shape[-1:], self.gain, self.shift)
            x = x.relu_()
        return torch.baddbmm(bias, x, weight)

    def tensors(self) -> list[Tensor]:
        """Its weights and biases in order, without the search that `parameters` makes."""
        return [*self._parameters.values()]  # type: ignore[list-item]

    @torch.no_grad()
    def scale_output(self, factor: float) -> None:
        for each in self.tensors()[-2:]:
            each.mul_(factor)
