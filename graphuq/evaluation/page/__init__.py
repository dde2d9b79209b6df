"""One self-contained HTML page on a model's predictions: how good they are, and which to check."""

from matplotlib import style

from . import markup
from .by_class import by_class
from .inputs import Judged, ReportInputs
from .research import research
from .review import review
from .verdict import headlines, verdict


def render(inputs: ReportInputs) -> str:
    """The page, to be written as UTF-8. It has no scripts and loads nothing."""
    judged = Judged(inputs)
    parts = [verdict(judged), headlines(judged), *by_class(judged), *review(judged)]
    parts.append(markup.section("The data", markup.lines(inputs.summary), ""))
    with style.context("default"):  # whatever the user's own matplotlib settings
        return markup.page(inputs.title, inputs.byline, [*parts, *research(judged)])
