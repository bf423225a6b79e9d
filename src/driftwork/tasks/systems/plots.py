"""Pictures of controlled paths, and of a value function where the method has one."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from driftwork.core.system import Trajectories
from driftwork.methods.control.base import Steering
from driftwork.methods.control.hjb import HJB
from driftwork.methods.control.pisc import PISC
from driftwork.methods.control.riccati import RiccatiControl
from driftwork.tasks.plotting import DARK, LIGHT, REFERENCE, bulk, panel_grid

_LINES = 30


def control_figures(
    method: Steering, paths: Trajectories, passive: Trajectories, names: list[str]
) -> dict[str, Figure]:
    times, states, idle = paths.times.cpu(), paths.states.cpu(), passive.states.cpu()
    controls = paths.controls.cpu()[:_LINES, :, :2]
    figure, panels = panel_grid(min(len(names), 4) + controls.shape[-1], 3, 2.6)
    for axis, name in enumerate(names[:4]):
        panels[axis].plot(times, idle[:, :, axis].T, color="lightgrey", linewidth=0.6)
        panels[axis].plot(times, states[:_LINES, :, axis].T, color=DARK, linewidth=0.6)
        panels[axis].set_title(name[:32])
    for axis, panel in enumerate(panels[min(len(names), 4) :]):
        panel.plot(times[1:-1], controls[:, :, axis].T, color=REFERENCE, linewidth=0.6)
        panel.set_title(f"control u{axis}")
    figure.supxlabel("time (grey: with no control)", fontsize=9)
    if not isinstance(method, HJB | PISC | RiccatiControl):
        return {"paths": figure}
    kind = "control" if isinstance(method, PISC) else "value"
    return {"paths": figure, kind: _field(method, times, states, idle, names)}


def _field(
    method: Steering, times: Tensor, states: Tensor, idle: Tensor, names: list[str]
) -> Figure:
    """Over time in one dimension, and otherwise over the first two coordinates at half time."""
    system, learned = method.system, isinstance(method, PISC)
    axes = [
        torch.linspace(*bulk(each), 80) for each in torch.cat([states, idle]).flatten(0, 1).T[:2]
    ]

    def field(t: float, x: Tensor) -> Tensor:
        x = x.to(system.start)
        return (method.feedback(t, x)[:, 0] if learned else method.value(t, x)).cpu()

    figure, (panel,) = panel_grid(1, 1, 4.5)
    title = "The control u0" if learned else "log h" if method.conditions else "The value"
    if len(names) == 1:
        axes = [torch.linspace(0, 0.97 * system.horizon, 60), *axes]
        values = torch.stack([field(float(t), axes[1][:, None]) for t in axes[0]])
        lines, labels = (times, states[:_LINES, :, 0].T), ["time", names[0]]
    else:
        points = states[:, len(times) // 2].mean(0).repeat(80 * 80, 1)
        points[:, :2] = torch.cartesian_prod(*axes)
        values, title = field(system.horizon / 2, points).view(80, 80), f"{title} at half time"
        lines, labels = (states[:_LINES, :, 0].T, states[:_LINES, :, 1].T), names[:2]
    low, high = values.flatten().double().quantile(torch.tensor([0.05, 1.0]).double()).tolist()
    figure.colorbar(panel.contourf(*axes, values.clamp(low, high).T, 20, cmap="Oranges"), ax=panel)
    panel.plot(*lines, color=DARK if len(states) > 1 else LIGHT, linewidth=0.5)
    panel.set(title=title, xlabel=labels[0], ylabel=labels[1])
    panel.set(xlim=axes[0][[0, -1]].tolist(), ylim=axes[1][[0, -1]].tolist())
    return figure
