"""`graphuq suggest`."""

import sys
from pathlib import Path
from typing import Annotated

import torch
import typer

from ..data import describe
from ..data.writing import check_table_path, column_of, write_table
from ..models import suggesting
from ..models.loading import load_model
from . import files
from .options import Seed


def suggest(
    data: files.Data = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many nodes to choose.")] = 20,
    random: Annotated[int, typer.Option(min=0, help="How many more to draw at random, to calibrate.")] = 0,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A model fitted to the labels so far, if there is one."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file to write.")
    ] = Path("/dev/stdout"),
    nodes: files.Nodes = None,
    edges: files.Edges = None,
    features: files.Features = None,
    id: files.Id = None,
    label: files.Label = None,
    unlabelled: files.Unlabelled = None,
    split: files.Split = None,
    columns: files.Columns = None,
    categorical: files.Categorical = None,
    text: files.Text = None,
    numeric: files.Numeric = None,
    ignore: files.Ignore = None,
    source: files.EdgeSource = None,
    target: files.EdgeTarget = None,
    weight: files.Weight = None,
    keys: files.Keys = None,
    directed: files.Directed = False,
    sum_repeats: files.SumRepeats = False,
    bipartite: files.Bipartite = None,
    seed: Seed = 0,
) -> None:
    """List the nodes to label next, the most useful first. There need be no labels yet."""
    named = files.Files(locals())
    import pandas as pd

    check_table_path(output := output.expanduser(), "suggestions")
    named.check_not_overwritten(output, model)
    fitted = None if model is None else load_model(model)
    dataset = named.read(seed, like=fitted, require_labels=False)
    print(describe(dataset), file=sys.stderr)
    free = (dataset.y < 0).nonzero()[:, 0]
    if count + random > len(free):
        raise ValueError(f"{count + random:,} nodes are asked for, but only {len(free):,} have no label")
    # Drawn first, so that they are a fair sample of all that have no label.
    drawn = free[torch.randperm(len(free), generator=torch.Generator().manual_seed(seed % 2**63))[:random]]
    ranked = suggesting.suggest(dataset, count + random, fitted, seed)
    chosen = torch.cat([ranked[~torch.isin(ranked, drawn)][:count], drawn]).tolist()
    ids = column_of(chosen if dataset.ids is None else [dataset.ids[node] for node in chosen])
    write_table(
        output, [pd.DataFrame({"id": ids, "split": ["train"] * count + ["calibration"] * random})], ["id"]
    )
    advice = (
        "Keep the split column, so that those drawn at random calibrate"
        if random
        else "Draw some with --random"
    )
    print(
        f"Chose {count:,} nodes to label. They are no random sample, and prediction sets keep their coverage "
        f"only with labels drawn at random, about 10 for each class. {advice}.",
        file=sys.stderr,
    )
