"""A small U-Net for a field on images."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from driftwork.nn.mlp import CLOCK, setting

_SETTING = 128


class UNet(nn.Module):
    """`(t, x, context)` to an image like x, which starts at zero. Any height and width will do.

    It halves the image until about 4 pixels are left on a side. One above 16 pixels is first folded
    into patches of 2 × 2, which quarters the cost. After Ronneberger et al. (2015).

    Args:
        shape, context: `(channels, height, width)`, and the length of a row of the context.
        width: The channels at the finest level.
    """

    def __init__(self, shape: tuple[int, ...], context: int, width: int) -> None:
        super().__init__()
        channels, *size = shape
        self.patch = 2 if min(size) > 16 else 1
        size = [-(-side // self.patch) for side in size]
        levels = max(1, (min(size) // 3).bit_length())
        widths = [width * min(level + 1, 3) for level in range(levels)]
        folded = channels * self.patch**2
        self.setting = nn.Sequential(nn.Linear(CLOCK + context, _SETTING), nn.SiLU())
        self.first = nn.Conv2d(folded, width, 3, padding=1)
        # Unlike photographs, small scientific images are seldom the same everywhere.
        self.place = nn.Parameter(torch.zeros(width, *size))
        self.down = nn.ModuleList(map(_ResidualBlock, [width, *widths], widths))
        self.middle = _ResidualBlock(widths[-1], widths[-1])
        self.up = nn.ModuleList(map(_ResidualBlock, map(int.__add__, widths, widths[1:]), widths))
        self.last = nn.Conv2d(width, folded, 3, padding=1)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, t: Tensor, x: Tensor, context: Tensor) -> Tensor:
        state = self.setting(setting(t, context))
        height, width = x.shape[-2:]
        x = functional.pad(x, (0, -width % self.patch, 0, -height % self.patch))
        x = functional.pixel_unshuffle(x, self.patch)
        h, skips = (self.first(x) + self.place).contiguous(memory_format=torch.channels_last), []
        for level, block in enumerate(self.down):
            h = block(functional.avg_pool2d(h, 2, ceil_mode=True) if level else h, state)
            skips.append(h)
        h = self.middle(skips.pop(), state)
        for block, skip in zip(reversed(self.up), reversed(skips), strict=True):
            h = block(torch.cat([functional.interpolate(h, skip.shape[-2:]), skip], 1), state)
        out = functional.pixel_shuffle(self.last(functional.silu(h)), self.patch)
        return out[..., :height, :width]


class _ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.enter = nn.Identity() if before == after else nn.Conv2d(before, after, 1)
        self.norm = nn.GroupNorm(1, after, affine=False)
        self.modulate = nn.Linear(_SETTING, 2 * after)
        self.first, self.second = (nn.Conv2d(after, after, 3, padding=1) for _ in range(2))

    def forward(self, h: Tensor, state: Tensor) -> Tensor:
        h = self.enter(h)
        scale, shift = self.modulate(state)[..., None, None].chunk(2, 1)
        inner = self.first(functional.silu(torch.addcmul(shift, self.norm(h), 1 + scale)))
        return h + self.second(functional.silu(inner))
