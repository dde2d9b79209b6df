"""`graphuq evaluate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..data import leave_out as hide_classes
from ..evaluation.metrics import score, summarise, variation_figures
from ..methods import method_of
from ..models.catalogue import DEFAULT, find_recipe
from ..models.fitting import fit
from ..training.checkpoint import SECONDS, read_checkpoint
from . import files
from .options import (
    CheckpointSeconds,
    Device,
    ModelName,
    Neighbours,
    Settings,
    parse_classes,
    parse_fanout,
    parse_settings,
)
from .tables import plain_console, print_summary
from .torchrun import as_a_rank


def evaluate(
    data: files.Data = None,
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
    model: ModelName = DEFAULT,
    seeds: Annotated[int, typer.Option(min=1, help="How many runs, with seeds from 0.")] = 3,
    leave_out: Annotated[
        str | None, typer.Option(metavar="4,5,6", help="Hide these classes, and look for them as unseen.")
    ] = None,
    settings: Settings = None,
    device: Device = "cpu",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object of fractions.")] = False,
    fanout: Neighbours = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Keep a checkpoint per seed here. The same command resumes."),
    ] = None,
    checkpoint_seconds: CheckpointSeconds = SECONDS,
) -> None:
    """Train a model and report its accuracy and the quality of each uncertainty measure."""
    named = files.Files(locals())
    overrides, hops = parse_settings(settings), parse_fanout(fanout)
    recipe = find_recipe(model, None, overrides)  # a mistake should not wait for a download
    if hops is not None:
        method_of(recipe).per_hop(hops)
    with as_a_rank(device) as ranks:
        ranks.from_first(lambda: _check_checkpoints(checkpoint, seeds))
        splits, runs = named.source(), []
        for seed in range(seeds):
            dataset = splits.split(seed)
            if recipe.batch_size is None:  # once, and not for fitting and again for predicting
                dataset = dataset.to(device)
            if leave_out is not None:
                dataset = hide_classes(dataset, parse_classes(leave_out, dataset))
            fitted = fit(
                dataset,
                model,
                seed=seed,
                device=device,
                progress=True,
                checkpoint=checkpoint and _checkpoint_of(checkpoint, seed),
                checkpoint_seconds=checkpoint_seconds,
                distributed=ranks.size > 1,
                **overrides,
            )
            prediction = fitted.predict(dataset, seed=seed, fanout=hops, distributed=ranks.size > 1)
            runs.append(score(prediction, dataset) | variation_figures(fitted))
            del prediction  # or it would stay through the next fit
            print(f"seed {seed + 1} of {seeds}: kept epoch {fitted.epoch}", file=sys.stderr)

        if as_json:
            print(json.dumps(summarise(runs), indent=2))
            return
        console = plain_console()
        console.print(f"{model} on {named.title}, {seeds} seed{'s' * (seeds > 1)}", soft_wrap=True)
        print_summary(console, summarise(runs), spread=seeds > 1)


def _checkpoint_of(folder: Path, seed: int) -> Path:
    return folder.expanduser() / f"seed-{seed}.safetensors"


def _check_checkpoints(folder: Path | None, seeds: int) -> None:
    """The last seed's too, before the first is trained."""
    if folder is not None:
        for seed in range(seeds):
            read_checkpoint(_checkpoint_of(folder, seed))
