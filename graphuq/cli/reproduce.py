"""`graphuq reproduce`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import torch
import typer

from ..core.checks import check_device
from ..core.files import check_writable, write_text
from ..reproduction.experiments import CITATION, DENSE, Run
from ..reproduction.plan import Plan
from ..reproduction.records import read_record, record_path
from ..reproduction.results import Results
from ..reproduction.terminal import print_results
from .options import Device
from .tables import plain_console

_MOST_DEFAULT_JOBS = 4  # each holds its own copy of the graphs


def reproduce(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the runs and the results.")
    ] = Path("reproduction"),
    tables: Annotated[
        str | None,
        typer.Option(
            metavar="2,gdc",
            help="Some of 2, 3, 4, 8, 9, epistemic, gdc, arm, pavpu, depth, variation, calibration, gcnii.",
        ),
    ] = None,
    datasets: Annotated[
        str | None, typer.Option(metavar="cora,citeseer", help=f"Some of {', '.join(CITATION + DENSE)}.")
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(min=1, help="Seeds per cell; by default 50, 10 or 3, by what a run costs."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="One short run per cell on Cora and Citeseer. Not comparable.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"Runs at a time; by default one per core up to {_MOST_DEFAULT_JOBS}, or 1 on a GPU."
        ),
    ] = None,
    device: Device = "cpu",
    render_only: Annotated[
        bool, typer.Option("--render-only", help="Train nothing, and show the runs that have finished.")
    ] = False,
    page: Annotated[
        Path | None, typer.Option(help="Put the tables at the end of this Markdown file, not in the folder.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object of fractions.")] = False,
) -> None:
    """Measure the papers' tables again, beside their figures. If stopped, it goes on where it was."""
    from ..reproduction.page import own_text, write_page  # imports matplotlib

    plan, target = Plan(_names(tables), _names(datasets), seeds, quick), check_device(device)
    folder, stem = output.expanduser(), "quick" if quick else "reproduction"
    page, summary = (page or folder / f"{stem}.md").expanduser(), folder / f"{stem}.json"
    if page.suffix.lower() != ".md":
        raise ValueError(f"--page takes a Markdown file, ending in .md, not {page}")
    for path in (summary, page, page.with_suffix(".png")):
        check_writable(path)
    own_text(page)  # a page that cannot be read should show now

    failures = []
    if not render_only:
        jobs = jobs or (min(torch.get_num_threads(), _MOST_DEFAULT_JOBS) if target.type == "cpu" else 1)
        failures = _train([run for run in plan.runs() if not read_record(folder, run)], folder, target, jobs)
    results = Results(plan, folder)
    if render_only and not results.finished:
        raise FileNotFoundError(
            f"{folder} holds none of these runs{'' if quick else ' (quick ones need --quick)'}"
        )

    text = json.dumps(results.as_json(), indent=2)
    write_text(summary, f"{text}\n")
    write_page(results, page)
    if as_json:
        print(text)
    else:
        print_results(plain_console(), results)
    _say(f"Wrote {page} and {summary}.")
    if failures:
        sys.exit("\n".join(f"graphuq: not measured: {failure}" for failure in failures))


def _train(runs: list[Run], folder: Path, device: torch.device, jobs: int) -> list[str]:
    """Returns what failed. A dataset or a run that fails holds up no other."""
    from ..reproduction.runner import carry_out, fetch  # imports joblib

    if runs:
        check_writable(record_path(folder, runs[0]))
    failures, readable = [], set()
    for dataset in dict.fromkeys(run.experiment.dataset for run in runs):
        try:
            fetch(dataset)
            readable.add(dataset)
        except (OSError, ValueError) as error:
            failures.append(f"{dataset}: {error}")
            _say(f"Skipping {failures[-1]}")
    runs = [run for run in runs if run.experiment.dataset in readable]
    for count, (run, failure) in enumerate(carry_out(runs, folder, device, jobs), 1):
        _say(f"{count} of {len(runs)}: {run}{f': {failure}' if failure else ''}")
        if failure:
            failures.append(f"{run}: {failure}")
    return failures


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip().lower().replace("_", "-") for name in text.split(",")]


def _say(message: str) -> None:
    print(message, file=sys.stderr)
