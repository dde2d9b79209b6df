"""`graphuq fit`."""

from pathlib import Path
from typing import Annotated

import typer
from torch import Tensor

from ..core.share import Share
from ..core.storage import real_path
from ..data import Dataset, describe
from ..data.sharding import split_shard
from ..evaluation.classes import class_figures
from ..evaluation.metrics import summarise
from ..graph.shards import share_of
from ..models import fitting
from ..models.catalogue import DEFAULT, find_recipe
from ..models.folder import check_destination, is_model_file
from ..models.model import Model
from ..models.sharding import check_sharded_fit
from ..preprocessing.scaling import DESCRIPTIONS
from ..training.checkpoint import SECONDS, read_checkpoint
from . import files
from .options import CheckpointSeconds, Device, ModelName, Seed, Settings, Shard, parse_settings
from .tables import plain_console, print_classes
from .torchrun import as_a_rank

_MOST_TO_JUDGE = 100_000  # validation nodes


def fit(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to save the model as.")],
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
    settings: Settings = None,
    seed: Seed = 0,
    device: Device = "cpu",
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Keep the state of training here. The same command resumes from it."
        ),
    ] = None,
    checkpoint_seconds: CheckpointSeconds = SECONDS,
    shard: Shard = False,
) -> None:
    """Train on your own files, calibrate, and save the model."""
    named = files.Files(locals())
    overrides = parse_settings(settings)
    recipe = find_recipe(model, None, overrides)  # a mistake should show before the long steps
    if shard:
        check_sharded_fit(recipe, None)
    output = output.expanduser()
    with as_a_rank(device, shard) as ranks:
        ranks.from_first(lambda: _check_outputs(output, checkpoint))
        part = named.shard(ranks, device) if shard else None
        dataset = split_shard(part, seed) if part else named.read(seed)
        _print_what_was_read(dataset)
        fitted = fitting.fit(
            dataset,
            model,
            seed=seed,
            device=device,
            progress=True,
            checkpoint=checkpoint,
            checkpoint_seconds=checkpoint_seconds,
            distributed=ranks.size > 1,
            shard=shard,
            **overrides,
        )
        ranks.from_first(lambda: fitted.save(output))
        if fitted.encoding is not None and fitted.encoding.encoders:
            print(fitted.encoding.summary())
        if (dataset.reading or {}).get("features") != "identity" or (
            fitted.encoding and fitted.encoding.names()
        ):
            print(f"Scaling: {DESCRIPTIONS[fitted.recipe.features]}.")
        for finding in fitted.method.findings(fitted.backbone):
            print(finding)
        assert fitted.survey is not None
        validating, labels = fitted.survey.validation_set()
        if folds := fitted.method.out_of_fold(fitted.backbone):
            print("With so few labels, the training and validation nodes took turns at both.")
            _print_held_out("in that cross-validation", *folds, fitted)
        elif len(validating):
            result = fitted.predict(
                dataset, seed=seed, distributed=ranks.size > 1, shard=shard and ranks.size > 1
            )
            some = slice(None, None, 1 + len(labels) // _MOST_TO_JUDGE)
            probs = (result._share or Share.whole(0)).picked(result.calibrated_probs, validating[some]).cpu()
            _print_held_out("on the validation nodes", probs, labels[some], fitted)
        print(f"Saved the model as {output}.")


def _print_held_out(where: str, probs: Tensor, labels: Tensor, model: Model) -> None:
    print(f"Accuracy {where}: {(probs.argmax(1) == labels).double().mean():.1%}.", flush=True)
    figures = class_figures(probs, labels, model.class_names or range(model.num_classes))
    print_classes(plain_console(), summarise([figures]), spread=False)


def _check_outputs(output: Path, checkpoint: Path | None) -> None:
    check_destination(output)
    if checkpoint is not None:
        file, folder = real_path(checkpoint.expanduser()), real_path(output)
        if folder.is_relative_to(file) or (file.parent == folder and is_model_file(file)):
            raise ValueError(f"the checkpoint {checkpoint} would be in the way of the model {output}")
        read_checkpoint(checkpoint.expanduser())


def _print_what_was_read(dataset: Dataset) -> None:
    masks = dataset.train_mask, dataset.val_mask, dataset.calibration_mask
    share = share_of(dataset.graph)
    train, val, calibration = (0 if mask is None else share.count(int(mask.sum())) for mask in masks)
    print(describe(dataset))
    print(
        f"Labelled nodes: {train:,} to train, {val:,} to validate and {calibration:,} to calibrate.",
        flush=True,
    )
