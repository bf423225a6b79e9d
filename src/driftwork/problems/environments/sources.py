"""Environments that users name: a registered id, or a function in their own file."""

import copy
from pathlib import Path
from typing import Annotated

import gymnasium

from driftwork.core.errors import InputError, nearest
from driftwork.core.options import Count, Function, Input, Keywords, NonNegative
from driftwork.problems.environments.base import GymEnvironment
from driftwork.problems.user_code import describe, load_callable


class Registered(GymEnvironment):
    """`gymnasium.make(id, **kwargs)`, with episodes cut after `time_limit` steps."""

    def __init__(
        self,
        *,
        id: Annotated[str, Input.MODULE],
        kwargs: Keywords = None,
        time_limit: Count | None = None,
    ) -> None:
        def make() -> gymnasium.Env:
            # Gymnasium's checker would warn of what the simulator refuses.
            options = {"disable_env_checker": True, **copy.deepcopy(kwargs or {})}
            options |= {"max_episode_steps": time_limit} if time_limit else {}
            try:
                return gymnasium.make(id, **options)  # type: ignore[arg-type]
            except gymnasium.error.NameNotFound as error:
                hint = nearest(id, gymnasium.registry)
                raise InputError(f"env.id={id} is not registered. {hint}") from error
            except gymnasium.error.Error as error:
                raise InputError(f"env.id={id}: {describe(error)}") from error

        super().__init__(make, f"env.id={id}", time_limit)


class PythonTask(GymEnvironment):
    """What `factory(**kwargs)` makes, with episodes cut after `time_limit` steps."""

    def __init__(
        self, *, factory: Function, kwargs: Keywords = None, time_limit: Count | None = None
    ) -> None:
        make = load_callable(factory) if isinstance(factory, str) else factory
        if make is None:
            raise InputError("env=python needs env.factory=FILE.py:NAME.")
        name = Path(factory).name if isinstance(factory, str) else "the given function"
        super().__init__(lambda: make(**copy.deepcopy(kwargs or {})), name, time_limit)


class PendulumTask(Registered):
    """Gymnasium's Pendulum-v1."""

    def __init__(self, *, gravity: NonNegative = 10.0) -> None:
        super().__init__(id="Pendulum-v1", kwargs={"g": gravity})
