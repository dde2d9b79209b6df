"""`graphuq predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..calibration import check_coverage
from ..data.writing import check_table_path, checked_part
from ..models.loading import load_model
from ..models.prediction import Prediction
from ..models.sharding import writes_parts
from . import files
from .options import Coverage, Device, Neighbours, SavedModel, Seed, Shard, parse_fanout
from .torchrun import as_a_rank


def predict(
    model: SavedModel,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file, or for shards a folder.")
    ],
    data: files.Data = None,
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
    samples: Annotated[
        int | None, typer.Option(min=1, help="Monte Carlo samples, if not the recipe's.")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    fanout: Neighbours = None,
    shard: Shard = False,
) -> None:
    """Write a row per node: its class, how sure that is, and whether to check it. Reads files as fit did."""
    named = files.Files(locals())
    check_coverage(coverage)
    output, hops = output.expanduser(), parse_fanout(fanout)
    with as_a_rank(device, shard) as ranks:
        if in_parts := writes_parts(shard):
            checked_part(output, ranks)
        else:
            ranks.from_first(lambda: check_table_path(output))
        named.check_not_overwritten(output, model)
        fitted = load_model(model, device=device)
        if hops is not None:
            fitted.method.per_hop(hops)  # a mistake should show before the data is read
        prediction = fitted.predict(
            (named.shard(ranks, device) if shard else None) or named.read(like=fitted),
            samples=samples,
            coverage=coverage,
            seed=seed,
            fanout=hops,
            distributed=ranks.size > 1,
            shard=shard,
        )
        if in_parts or ranks.rank == 0:
            prediction.save(output)
        rows = sum(ranks.gathered(len(prediction.label))) if in_parts else len(prediction.label)
        print(f"Wrote {rows:,} rows to {output}. {_advice(prediction)}", file=sys.stderr)


def _advice(prediction: Prediction) -> str:
    scope = "The coverage of the sets is for known classes: unseen ones void that guarantee, so look at"
    if prediction.ood_p_value is None:
        return f"{scope} ood_score too. This model gives no p-values for it."
    return f"{scope} ood_score and ood_p_value too."
