"""`graphuq convert` and `graphuq generate`."""

from pathlib import Path
from typing import Annotated

import typer

from .. import data as datasets
from . import files
from .options import Seed

Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder to save the dataset as.")]


def convert(
    data: Annotated[str, typer.Argument(help="A dataset's name, or a whole graph's file or folder.")],
    output: Folder,
    directed: files.Directed = False,
    seed: Seed = 0,
) -> None:
    """Save a dataset so that it opens mapped, or in shards. An OGB folder may be larger than memory."""
    _say(datasets.convert(data, output, seed=seed, directed=directed), output)


def generate(
    output: Folder,
    nodes: Annotated[int, typer.Option(help="At least 20 for each class.")],
    edges: Annotated[int, typer.Option(help="Counted in both directions.")],
    features: Annotated[int, typer.Option(help="Dense columns.")] = 64,
    classes: Annotated[int, typer.Option(help="They are equally large.")] = 10,
    seed: Seed = 0,
) -> None:
    """Save a generated graph, to try a size out. It may be larger than memory."""
    _say(datasets.synthetic_graph(nodes, edges, features, classes, seed, folder=output), output)


def _say(data: datasets.Dataset, output: Path) -> None:
    print(f"Saved {data.graph.num_nodes:,} nodes and {data.graph.num_edges:,} directed edges as {output}.")
