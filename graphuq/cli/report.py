"""`graphuq report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..calibration import check_coverage
from ..core.files import check_writable, is_stream, write_text
from ..models.loading import load_model
from . import files
from .options import Coverage, Device, SavedModel, Seed


def report(
    model: SavedModel,
    data: files.Data = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    nodes: files.Nodes = None,
    edges: files.Edges = None,
    features: files.Features = None,
    id: files.Id = None,
    label: files.Label = None,
    unlabelled: files.Unlabelled = None,
    source: files.EdgeSource = None,
    target: files.EdgeTarget = None,
    keys: files.Keys = None,
    directed: files.Directed = False,
    coverage: Coverage = 0.9,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Draw one self-contained HTML page on how good a model's predictions are, and which to review."""
    named = files.Files(locals())
    from ..evaluation.model_report import model_report  # imports matplotlib

    check_coverage(coverage)
    output = output.expanduser()
    check_writable(output)
    named.check_not_overwritten(output, model)
    fitted = load_model(model, device=device)
    page = model_report(
        fitted, named.read(like=fitted), named.title, coverage, seed, files.printable(model.resolve())
    )
    write_text(output, page)
    print(f"Wrote {output}.", file=sys.stderr if is_stream(output) else sys.stdout)  # not into the page
