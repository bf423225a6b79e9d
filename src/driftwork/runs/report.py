"""`report.html`: one page that needs no other file and runs no script."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import yaml

from driftwork.io.atomic import write_text
from driftwork.runs.folder import Folder
from driftwork.tasks.task import TableRows
from driftwork.tasks.wording import result_rows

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


def write_report(
    folder: Folder, title: str, caveat: str, plots: list[Path], tables: dict[str, TableRows]
) -> None:
    """The verdict, the results, the `plots`, the `tables` by heading, and the settings."""
    summary, config = folder.summary(), folder.config()
    if summary["status"] != "finished":
        verdict = f"This run did not finish: it is marked {summary['status']}."
    elif summary["reliable"]:
        verdict = f"Every check passed. {caveat}"
    else:
        verdict = "Do not trust these results."
    warnings = "".join(f"<li>{escape(each)}</li>" for each in summary["warnings"])
    body = [
        f"<h1>{escape(title)}</h1>",
        f'<div class="verdict{"" if summary.get("reliable") else " bad"}">',
        f"<b>{escape(verdict)}</b>{f'<ul>{warnings}</ul>' if warnings else ''}</div>",
        "<h2>Results</h2>",
        _table([], result_rows(summary)),
    ]
    for plot in plots:
        image = base64.b64encode(plot.read_bytes()).decode()
        body.append(f"<h2>{plot.stem.title()}</h2>")
        body.append(f'<img alt="{plot.stem}" src="data:image/png;base64,{image}">')
    for heading, (header, *rows) in tables.items():
        body += [f"<h2>{escape(heading)}</h2>", _table(header, rows)]
    settings = {**config, "versions": folder.record()["versions"]}
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    body += ["<h2>Settings</h2>", f"<pre>{escape(text)}</pre>"]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    page = f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n'
    write_text(folder.report, page + "\n".join(body) + "\n</body></html>\n")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    lines = [row(header, "th")] * bool(header) + [row(cells, "td") for cells in rows]
    return '<div class="wide"><table>' + "\n".join(lines) + "</table></div>"
