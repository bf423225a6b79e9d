"""Random streams derived from a seed and a purpose, so that no generator needs saving."""

import contextlib
import hashlib
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.distributions import Distribution


def derive_seed(seed: int, *purpose: str | int) -> int:
    digest = hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def stream(seed: int, *purpose: str | int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(seed, *purpose))


@contextlib.contextmanager
def seeded(device: torch.device, seed: int, *purpose: str | int) -> Iterator[None]:
    """Seed torch's global generators, for code that takes no other, and then put them back."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index or 0])
    states = [each.get_state() for each in generators]
    for each in generators:
        each.manual_seed(derive_seed(seed, "global", *purpose))
    try:
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)


def normal(shape: tuple[int, ...], like: Tensor, generator: torch.Generator) -> Tensor:
    # Drawn in float32, which torch vectorises on a CPU; its float64 draws are several times slower.
    noise = torch.randn(shape, generator=generator, device=like.device, dtype=torch.float32)
    return noise.to(like.dtype)


def uniform(shape: tuple[int, ...], like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, device=like.device, dtype=like.dtype)


def draw_from(law: Distribution, n: int, like: Tensor, generator: torch.Generator) -> Tensor:
    """torch's distributions take no generator, so this seeds the global one from `generator`."""
    seed = torch.randint(2**62, (), generator=generator, device=generator.device)
    with seeded(like.device, int(seed)):
        return law.sample((n,)).to(like)
