"""Learning a control that makes an event common, and reweighting its paths."""

from typing import Any

import torch
from torch import Tensor

from driftwork.core.options import Count
from driftwork.core.system import Dynamics
from driftwork.methods.control.pisc import PISC
from driftwork.numerics import weights
from driftwork.numerics.sde import Control, Paths, differentiable_log_ratio


class RareEvent(PISC):
    """P(event) = Eᵘ[1{event} dP⁰/dPᵘ], with u from the cross-entropy method (Rubinstein, 1997).

    The loss is the KL from the conditioned paths, which covers all their routes. While few paths
    reach the event, the goal is lowered to the level that the best quarter of them reach.

    Args:
        paths, shared: The arguments of `PISC` other than `loss`, among them `module` and `kwargs`.
    """

    conditions = True

    def __init__(self, system: Dynamics, *, paths: Count = 256, **shared: Any) -> None:
        super().__init__(system, loss="cross_entropy", paths=paths, **shared)

    def path_loss(self, control: Control, paths: Paths, log_weight: Tensor) -> Tensor:
        assert self.system.event
        score = self.system.event(paths.end[:, :-1]).nan_to_num(-torch.inf)
        level = score.kthvalue(len(score) * 3 // 4 + 1).values.clamp_max(0)
        log_weight = paths.log_ratio.double().where(score >= level, -torch.inf)
        log_ratio = differentiable_log_ratio(self.process, control, paths)
        return self.cross_entropy(log_ratio, log_weight)

    def curves(self, paths: Paths, log_weight: Tensor) -> dict[str, Tensor]:
        return {"in_event": log_weight.isfinite().double().mean(), "ess": weights.ess(log_weight)}
