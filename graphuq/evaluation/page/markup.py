"""The report's markup and style. Every function here escapes the text that it is given."""

import html
import io
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure

_LONGEST = 80  # characters of a user's text in a list of reasons or over a column
_MOST_NAMED_COLUMNS = 12


class Html(str):
    """Markup that is made already. Any other text is escaped."""


_STYLE = """
:root { --ink: #1c2430; --soft: #5b6573; --line: #e2e5ea; --accent: #1f6fb0; --against: #c0392b }
:root { color-scheme: light }
* { box-sizing: border-box }
body { margin: 0; background: #f4f6f8; color: var(--ink); font: 15px/1.5 system-ui, sans-serif }
main { max-width: 1080px; margin: auto; padding: 36px 20px }
h1 { margin: 0 0 6px; font-size: 30px; line-height: 1.2; letter-spacing: -.02em }
h2 { margin: 36px 0 -4px; color: var(--soft); font-size: 13px; break-after: avoid }
h2 { letter-spacing: .08em; text-transform: uppercase }
h3 { margin: 0 0 12px; font-size: 18px }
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
td:first-child { min-width: 8em }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
small { display: block; color: var(--soft); font-size: 12px }
.verdict { margin-top: 22px; border-left: 6px solid #d39a1e }
.verdict h3 { font-size: 22px; line-height: 1.3 }
.verdict p { color: var(--ink); font-size: 16px }
.verdict.good { border-left-color: #2e8b57 }
.verdict.bad { border-left-color: var(--against) }
.bar { display: inline-block; width: 90px; height: 8px; margin-left: 8px; background: var(--line) }
.bar span { display: block; height: 100%; background: var(--accent) }
.effects { display: grid; grid-template-columns: 3.2em 1fr; column-gap: 6px; min-width: 14em }
.effects b { color: var(--accent); text-align: right; font-variant-numeric: tabular-nums }
.effects .against { color: var(--against) }
.matrix { width: auto; min-width: 0 }
.matrix td, .matrix thead th { width: 7em; min-width: 0; border: 1px solid #f0f2f5; text-align: center }
.matrix th { max-width: 16em; border: 0; overflow-wrap: anywhere }
.matrix.dense td, .matrix.dense th { width: auto; padding: 0 2px; font-size: 10px; line-height: 18px }
.matrix.dense td { min-width: 19px; overflow-wrap: normal }
.matrix.dense tbody th { max-width: 20em; padding-right: 8px }
.matrix.dense tbody th { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
@media print { body { background: white } * { print-color-adjust: exact } .scroll { overflow: visible } }
"""


def page(title: str, byline: str, parts: Iterable[Html]) -> str:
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
<header>{_text("h1", title)}{_text("p", byline)}</header>
{"".join(parts)}
</main></body>
</html>
"""


def part(title: str) -> Html:
    return Html(f"{_text('h2', title)}\n")


def lines(texts: Iterable[str]) -> Html:
    return Html("".join(_text("p", text) for text in texts))


def verdict(title: str, tone: str, sentences: Iterable[str]) -> Html:
    return Html(
        f'<section class="verdict {tone}">{_text("h3", title)}{_text("p", " ".join(sentences))}</section>\n'
    )


def cards(figures: Iterable[tuple[str, str, str]]) -> Html:
    """A card for each name, value and note."""
    boxes = (
        f"<div>{_text('dt', name)}<dd>{_text('b', value)}{html.escape(note)}</dd></div>"
        for name, value, note in figures
    )
    return Html(f"<dl>{''.join(boxes)}</dl>\n")


def section(title: str, content: Html, caption: str) -> Html:
    below = _text("p", caption) if caption else ""
    return Html(f'<section>{_text("h3", title)}<div class="scroll">{content}</div>{below}</section>\n')


def absent(title: str, reason: str) -> Html:
    return Html(f"<section>{_text('h3', title)}{_text('p', f'Not shown: {reason}.', 'absent')}</section>\n")


def table(texts: Mapping[str, Sequence[str]], numbers: Mapping[str, Sequence[str]]) -> Html:
    """Columns by their headings: first the texts, then the numbers, aligned right."""
    columns = [
        [_text("th", heading, kind), *(_text("td", cell, kind) for cell in cells)]
        for kind, group in (("", texts), ("number", numbers))
        for heading, cells in group.items()
    ]
    head, *body = (f"<tr>{''.join(row)}</tr>\n" for row in zip(*columns, strict=True))
    return Html(f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>")


def bar(share: float) -> Html:
    return Html(f'{share:.1%}<span class="bar"><span style="width: {share:.1%}"></span></span>')


def noted(text: str, note: str) -> Html:
    return Html(html.escape(text) + _text("small", note))


def effects(reasons: Iterable[tuple[str, float]]) -> Html:
    """Each text after its effect on a probability, in points."""
    rows = (
        _text(
            "b", f"{100 * effect:+.{int(abs(effect) < 0.0995)}f}".replace("-", "−"), "against" * (effect < 0)
        )
        + _text("span", _cut(text))
        for text, effect in reasons
    )
    return Html(f'<div class="effects">{"".join(rows)}</div>')


def matrix(rows: Sequence[str], columns: Sequence[str], counts: Sequence[Sequence[int]]) -> Html:
    """A confusion matrix. Where classes are many, the rows give each a number, which heads its column."""
    is_dense = len(columns) > _MOST_NAMED_COLUMNS
    heads = [str(place) if is_dense else _cut(name) for place, name in enumerate(columns, 1)]
    body = []
    for row, (name, own) in enumerate(zip(rows, counts, strict=True)):
        cells, total = (
            [_text("th", f"{row + 1} · {name}" if is_dense and row < len(columns) else _cut(name))],
            sum(own),
        )
        for column, count in enumerate(own):
            depth, colour = (count / max(total, 1)) ** 0.5, "31 111 176" if row == column else "192 57 43"
            look = f"background: rgb({colour} / {depth:.2f}){'; color: white' * (depth > 0.6)}"
            hint = html.escape(f"{_cut(name)} → {_cut(columns[column])}")
            cells.append(f'<td style="{look}" title="{hint}">{count:,}</td>' if count else "<td></td>")
        body.append(f"<tr>{''.join(cells)}</tr>\n")
    head = "".join(_text("th", text) for text in ("", *heads))
    kind = "matrix dense" if is_dense else "matrix"
    return Html(f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{"".join(body)}</tbody></table>')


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
    return f"<{tag}{attribute}>{text if isinstance(text, Html) else html.escape(str(text))}</{tag}>"


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
