"""Telling a learner of each optimiser step on its weights, so that any torch loop can train it."""

import functools
import weakref
from typing import TYPE_CHECKING, Any

from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

if TYPE_CHECKING:
    from driftwork.core.method import Learner

_learners: "weakref.WeakSet[Learner]" = weakref.WeakSet()
_trained_by: "weakref.WeakKeyDictionary[Optimizer, weakref.WeakSet[Learner]]" = (
    weakref.WeakKeyDictionary()
)


def follow_optimisers(learner: "Learner") -> None:
    """Call `learner.after_step` after each step of any optimiser that holds weights of it."""
    _install_hook()
    _learners.add(learner)
    _trained_by.clear()


@functools.cache
def _install_hook() -> None:
    # A hook on all optimisers, because the user makes theirs without telling the learner.
    register_optimizer_step_post_hook(_after_step)


def _after_step(optimiser: Optimizer, *_: Any) -> None:
    if optimiser not in _trained_by:
        held = {each for group in optimiser.param_groups for each in group["params"]}
        _trained_by[optimiser] = weakref.WeakSet(
            each for each in _learners if not held.isdisjoint(each.parameters())
        )
    for learner in [*_trained_by[optimiser]]:
        if learner.automatic:
            with learner.manual():
                learner.after_step(step := learner.updates + 1)
                learner.updates = step
