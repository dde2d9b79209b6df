"""The report's markup and style. Every function here escapes the text that it is given."""

import html
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import NewType

from matplotlib import rc_context
from matplotlib.figure import Figure

Html = NewType("Html", str)

_STYLE = """
:root { --ink: #1c2430; --soft: #5b6573; --line: #e2e5ea; --accent: #1f6fb0; color-scheme: light }
* { box-sizing: border-box }
body { margin: 0; background: #f4f6f8; color: var(--ink); font: 15px/1.5 system-ui, sans-serif }
main { max-width: 1080px; margin: auto; padding: 36px 20px }
h1 { margin: 0 0 6px; font-size: 30px; line-height: 1.2; letter-spacing: -.02em }
h2 { margin: 0 0 12px; font-size: 18px }
h1, p, td { overflow-wrap: anywhere }
header p { margin: 0; color: var(--soft) }
section, dl div { background: white; border: 1px solid var(--line); border-radius: 10px }
section { margin-top: 16px; padding: 20px 24px; break-inside: avoid }
section p { margin: 10px 0 0; color: var(--soft); font-size: 14px }
.absent { padding: 10px 14px; border-left: 3px solid #c5cad2; background: #f4f6f8 }
.scroll { overflow-x: auto }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)); gap: 12px; margin: 22px 0 0 }
dl div { padding: 14px 18px }
dt { font-size: 13px; font-weight: 600 }
dd { margin: 0; color: var(--soft); font-size: 13px }
dd b { display: block; color: var(--accent); font-size: 28px; line-height: 1.3; letter-spacing: -.02em }
svg { display: block; width: 100%; min-width: 640px }
svg text { font-family: inherit !important }
table { width: 100%; min-width: 560px; border-collapse: collapse; font-size: 13px }
th { color: var(--soft); font-size: 13px; font-weight: 600 }
th, td { padding: 5px 10px; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top }
td { min-width: 5em; max-width: 26em }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
"""


def page(title: str, summary: Iterable[str], parts: Iterable[Html]) -> str:
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
{_text("title", title)}
<style>{_STYLE}</style>
</head>
<body><main>
<header>{_text("h1", title)}{"".join(_text("p", line) for line in summary)}</header>
{"".join(parts)}
</main></body>
</html>
"""


def headlines(figures: Iterable[tuple[str, str, str]]) -> Html:
    """A card for each name, value and note."""
    cards = (
        f"<div>{_text('dt', name)}<dd>{_text('b', value)}{html.escape(note)}</dd></div>"
        for name, value, note in figures
    )
    return Html(f"<dl>{''.join(cards)}</dl>\n")


def section(title: str, content: Html, caption: str) -> Html:
    return Html(
        f'<section>{_text("h2", title)}<div class="scroll">{content}</div>{_text("p", caption)}</section>\n'
    )


def absent(title: str, reason: str) -> Html:
    return Html(f"<section>{_text('h2', title)}{_text('p', f'Not shown: {reason}.', 'absent')}</section>\n")


def table(texts: dict[str, Sequence[str]], numbers: dict[str, Sequence[str]]) -> Html:
    """Columns by their headings: first the texts, then the numbers, aligned right."""
    columns = [
        [_text("th", heading, kind), *(_text("td", cell, kind) for cell in cells)]
        for kind, group in (("", texts), ("number", numbers))
        for heading, cells in group.items()
    ]
    head, *body = (f"<tr>{''.join(row)}</tr>\n" for row in zip(*columns, strict=True))
    return Html(f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>")


def picture(figure: Figure) -> Html:
    """Inline SVG whose text stays text, so that the browser supplies the fonts that matplotlib lacks."""
    file = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "graphuq"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="svg", dpi=150)
    drawing = file.getvalue().partition("</metadata>")[2]
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing)  # every figure numbers its groups from 1
    width, height = 72 * figure.get_size_inches()
    return Html(f'<svg viewBox="0 0 {width:g} {height:g}">{drawing}')


def _text(tag: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{tag}{attribute}>{html.escape(str(text))}</{tag}>"
