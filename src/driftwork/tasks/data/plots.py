"""Pictures of a model's draws beside held-out rows."""

from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure

from driftwork.core.random import normal
from driftwork.methods.generative.base import Generative, Sampling
from driftwork.methods.generative.field import FieldModel
from driftwork.problems.data.codec import Codec
from driftwork.tasks.data.outputs import sheet
from driftwork.tasks.plotting import DARK, LIGHT, REFERENCE, bulk, panel_grid

_PAIRED, _POINTS, _PATHS, _MOST_BARS = 4, 1500, 150, 20


def data_figures(
    method: Generative,
    codec: Codec,
    drawn: np.ndarray,
    test: np.ndarray,
    generator: torch.Generator,
) -> dict[str, Figure]:
    if codec.channels is not None:
        return {"images": _images(codec, drawn, test)}
    if codec.tokens:
        names = codec.words or [f"{token:.0f}" for token in codec.tokens]
        ours, theirs = (np.searchsorted(codec.tokens, x[:, : codec.width]) for x in (drawn, test))
        return {"tokens": _bars({"The commonest tokens": ([repr(n) for n in names], ours, theirs)})}
    figures = {"pairs": _pairs(codec, drawn, test)}
    shares = {}
    for label in codec.labels[:9]:
        name, levels = codec.names[label.column], codec.levels.get(codec.names[label.column])
        text = [levels[int(value)] if levels else f"{value:g}" for value in label.values]
        ours, theirs = (np.searchsorted(label.values, x[:, label.column]) for x in (drawn, test))
        shares[name] = (text, ours, theirs)
    if shares:
        figures["categories"] = _bars(shares)
    if isinstance(method, FieldModel):
        figures["trajectories"] = _trajectories(method, codec, generator)
    return figures


def _pairs(codec: Codec, drawn: np.ndarray, test: np.ndarray) -> Figure:
    columns = [each.column for each in [*codec.numbers[:1], *codec.numeric][:_PAIRED]]
    size, both = len(columns), torch.from_numpy(np.concatenate([drawn[:_POINTS], test[:_POINTS]]))
    limits = {column: bulk(both[:, column]) for column in columns}
    figure, panels = panel_grid(size * size, size, min(7.5 / size, 3.5))
    for place, panel in enumerate(panels):
        up, across = columns[place // size], columns[place % size]
        if place % size > place // size:
            panel.remove()
            continue
        if up == across:
            edges = np.linspace(*limits[up], 41 if len(test) > 500 else 17)
            ours, theirs = (np.histogram(x[:, up], edges)[0] / len(x) for x in (drawn, test))
            panel.stairs(ours, edges, fill=True, color=LIGHT, label="draws")
            panel.stairs(theirs, edges, color=REFERENCE, label="held-out rows")
            panel.set(yticks=[], title=codec.names[up][:32])
        else:
            panel.plot(*drawn[:_POINTS, [across, up]].T, ".", ms=2, alpha=0.4, color=DARK)
            size_of_dots = 1.5 if len(test) > 500 else 4
            panel.plot(*test[:_POINTS, [across, up]].T, ".", ms=size_of_dots, color=REFERENCE)
            panel.set(ylim=limits[up], ylabel=codec.names[up][:24] * (place % size == 0))
        panel.set(xlim=limits[across])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", ncols=2, borderpad=0)
    return figure


def _bars(shares: dict[str, tuple[list[str], np.ndarray, np.ndarray]]) -> Figure:
    figure, panels = panel_grid(len(shares), 3, 2.4)
    for panel, (title, (names, *codes)) in zip(panels, shares.items(), strict=True):
        ours, theirs = (np.bincount(c.ravel(), minlength=len(names)) / c.size for c in codes)
        shown = np.sort(np.argsort(-ours - theirs)[:_MOST_BARS])
        panel.bar(range(len(shown)), ours[shown], color=LIGHT, label="draws")
        panel.plot(theirs[shown], "_", ms=12, mew=2, color=REFERENCE, label="held-out rows")
        room = max(2, 100 // min(len(shares), 3) // len(shown))
        panel.set_xticks(range(len(shown)), [names[i][:room] for i in shown])
        panel.set_title(title[:32])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", ncols=2, borderpad=0)
    return figure


@torch.no_grad()
def _trajectories(method: FieldModel, codec: Codec, generator: torch.Generator) -> Figure:
    latent = normal((_PATHS, method.latent_size), method.like, generator)
    noise, how = latent[:, -method.data.dim :], Sampling(solver_steps=32)
    angles, states = method.paths(noise, context := method.contexts(latent), how, generator)
    if method.paired:
        states = states / (angles.sin() + angles.cos()).to(states)[:, None, None]
    shown = codec.numeric[:2]
    features = method.features(context).repeat(len(states), 1)
    points = method.start.data_transform.inverse(states.flatten(0, 1), features)
    x = points.view_as(states).cpu()
    paths = [
        replace(each, step=0, floor=None, ceiling=None).unscaled(x[..., i]).numpy()
        for i, each in enumerate(shown)
    ]
    names = [codec.names[each.column] for each in shown]
    if len(shown) == 1:
        paths, names = [np.tile(angles[:, None] / angles[-1], _PATHS), *paths], ["time", *names]
    figure, (panel,) = panel_grid(1, 1, 5)
    panel.plot(*paths, color=LIGHT, linewidth=0.7)
    panel.plot(paths[0][0], paths[1][0], ".", ms=3, color="grey", label="noise")
    panel.plot(paths[0][-1], paths[1][-1], ".", ms=5, color=DARK, label="draws")
    panel.set(xlabel=names[0], ylabel=names[1], title="From noise to data")
    figure.legend(loc="upper right", ncols=2, borderpad=0)
    return figure


def _images(codec: Codec, drawn: np.ndarray, test: np.ndarray) -> Figure:
    figure, panels = panel_grid(2, 2, 4)
    shown = {"Draws": drawn[:100], "Held-out images": test[:100]}
    for panel, (title, values) in zip(panels, shown.items(), strict=True):
        if codec.labels:
            values = values[values[:, codec.labels[0].column].argsort(kind="stable")]
        panel.imshow(sheet(codec, values, 10), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        panel.set_title(title + ", in the order of their labels" * bool(codec.labels))
        panel.axis("off")
    return figure
