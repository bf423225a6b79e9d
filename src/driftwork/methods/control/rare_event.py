"""Variational path sampling: learn a control that makes an event common, and reweight its paths.

While few paths reach the event, the goal is lowered to the level that the best of them do reach.
The loss is the KL from the conditioned paths, which keeps all their routes in view.
"""

import torch
from torch import Tensor

from driftwork.core.options import Count, Positive
from driftwork.core.system import Dynamics
from driftwork.methods.control.pisc import PISC
from driftwork.numerics import weights
from driftwork.numerics.sde import Control, Paths, differentiable_log_ratio


class RareEvent(PISC):
    """The options are described in `conf/model/rare_event.yaml`."""

    conditions = True

    def __init__(
        self, system: Dynamics, *, paths: Count = 256, width: Count = 48, lr: Positive = 0.01
    ) -> None:
        super().__init__(system, loss="cross_entropy", paths=paths, width=width, lr=lr)

    def misfit(self, control: Control, paths: Paths, log_weight: Tensor) -> Tensor:
        assert self.system.event
        height = self.system.event(paths.end[:, :-1]).nan_to_num(-torch.inf)
        level = height.kthvalue(len(height) * 3 // 4 + 1).values.clamp_max(0)
        log_weight = paths.log_ratio.double().where(height >= level, -torch.inf)
        return self.cross_entropy(
            differentiable_log_ratio(self.process, control, paths), log_weight
        )

    def curves(self, paths: Paths, log_weight: Tensor) -> dict[str, Tensor]:
        return {"in_event": log_weight.isfinite().double().mean(), "ess": weights.ess(log_weight)}
