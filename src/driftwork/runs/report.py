"""`report.html`: one page that needs no other file and runs no script."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import torch
import yaml

from driftwork.core.files import write_text
from driftwork.core.results import Draws
from driftwork.numerics import weights
from driftwork.runs.folder import Folder
from driftwork.runs.wording import result_rows

_MOST_ROWS = 100
_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c2530;max-width:920px;margin:2em auto;padding:0 1em}
h1{font-size:1.5em}h2{font-size:1.15em;margin-top:1.8em}img{max-width:100%}
table{border-collapse:collapse;font-variant-numeric:tabular-nums}
td,th{padding:.2em .9em;border-bottom:1px solid #dde3ea;text-align:right}
td:first-child,th:first-child{text-align:left;padding-left:0}
.verdict{padding:.6em 1em;border-left:5px solid #2c7a4b;background:#edf7f0;overflow-wrap:anywhere}
.bad{border-color:#b3261e;background:#fcefee}.verdict ul{margin:.3em 0}
pre{background:#f4f6f9;padding:1em}pre,.wide{overflow-x:auto}
"""


def write_report(folder: Folder, plots: list[Path], draws: Draws | None, names: list[str]) -> None:
    summary, config = folder.summary(), folder.config()
    title = " on ".join(config[group]["name"] for group in ("model", "target"))
    if summary["status"] != "finished":
        verdict = f"This run did not finish: it is marked {summary['status']}."
    elif summary["reliable"]:
        verdict = "Every check passed. No check can prove that every mode was found."
    else:
        verdict = "Do not trust these results."
    warnings = "".join(f"<li>{escape(each)}</li>" for each in summary["warnings"])
    body = [
        f"<h1>{escape(title)}</h1>",
        f'<div class="verdict{"" if summary.get("reliable") else " bad"}">',
        f"<b>{verdict}</b>{f'<ul>{warnings}</ul>' if warnings else ''}</div>",
        "<h2>Results</h2>",
        _table([], result_rows(summary)),
    ]
    for plot in plots:
        image = base64.b64encode(plot.read_bytes()).decode()
        body.append(f"<h2>{plot.stem.title()}</h2>")
        body.append(f'<img alt="{plot.stem}" src="data:image/png;base64,{image}">')
    if draws:
        shown = f" (the first {_MOST_ROWS} of {len(names)})" if len(names) > _MOST_ROWS else ""
        body += [f"<h2>Coordinates under the target{shown}</h2>", _coordinates(draws, names)]
    settings = {**config, "versions": folder.record()["versions"]}
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    body += ["<h2>Settings</h2>", f"<pre>{escape(text)}</pre>"]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    page = f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n'
    write_text(folder.report, page + "\n".join(body) + "\n</body></html>\n")


def _coordinates(draws: Draws, names: list[str]) -> str:
    x = draws.x[:, :_MOST_ROWS].double()
    log_weight = torch.zeros(len(x)) if draws.log_weight is None else draws.log_weight
    mean = weights.weighted_mean(x, log_weight)
    std = weights.weighted_mean((x - mean).square(), log_weight).sqrt()
    columns = torch.stack(
        [mean, std, *weights.weighted_quantiles(x, log_weight, [0.05, 0.5, 0.95])]
    )
    # Two digits of each coordinate's own spread, however large its mean.
    digits = (1 - (columns[4] - columns[2]).div(3).log10().floor()).nan_to_num(4).clamp(0, 12).int()
    rows = [
        [name, *(f"{value:.{places}f}" for value in values)]
        for name, values, places in zip(names, columns.T.tolist(), digits.tolist(), strict=False)
    ]
    return _table(["", "mean", "std", "5%", "median", "95%"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    lines = [row(header, "th")] * bool(header) + [row(cells, "td") for cells in rows]
    return '<div class="wide"><table>' + "\n".join(lines) + "</table></div>"
