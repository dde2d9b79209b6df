"""The options that name a user's data, and reading what they name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.checks import check_device
from ..core.ranks import Ranks
from ..data import Dataset, read, read_graph
from ..data.formats import ATTRIBUTED, check_may_hold_labels, suffix_of
from ..data.loading import files_of
from ..data.options import Options
from ..data.reader import read_as_given
from ..data.source import Source
from ..data.splits import with_calibration
from ..models.folder import model_files
from ..models.sharding import saved_shard


def _option(text: str, *names: str, metavar: str | None = "COLUMN") -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar, rich_help_panel="Your own files", show_default=False
    )


Data = Annotated[
    str | None,
    typer.Argument(
        help="A dataset's name, such as cora, or a whole graph's file or folder. Or use --nodes and --edges."
    ),
]
Nodes = Annotated[
    list[Path] | None, _option("The node table: CSV, TSV or Parquet. Repeatable.", metavar="FILE")
]
Edges = Annotated[list[Path] | None, _option("The edge list. Repeatable.", metavar="FILE")]
Features = Annotated[
    list[Path] | None, _option("A .npy, .npz or .mtx matrix, or JSON lists of feature ids.", metavar="FILE")
]
Id = Annotated[str | None, _option("The column of node ids.")]
Label = Annotated[str | None, _option("The column of labels; an empty one means unlabelled.")]
Split = Annotated[str | None, _option("A column of train, val, calibration or test.")]
Columns = Annotated[
    list[str] | None, _option("A feature column. Repeatable; by default all but identifiers.", "--column")
]
Categorical = Annotated[list[str] | None, _option("Take this column as categories. Repeatable.")]
Text = Annotated[list[str] | None, _option("Take this column as free text. Repeatable.")]
Numeric = Annotated[list[str] | None, _option("Take this column as numbers. Repeatable.")]
Ignore = Annotated[list[str] | None, _option("Leave this column out. Repeatable.")]
Unlabelled = Annotated[
    list[str] | None, _option("A label that stands for none. Repeatable.", metavar="LABEL")
]
EdgeSource = Annotated[str | None, _option("The edge list's column of senders.")]
EdgeTarget = Annotated[str | None, _option("The edge list's column of receivers.")]
Weight = Annotated[str | None, _option("The edge list's column of weights.")]
Keys = Annotated[
    list[str] | None,
    _option(
        "A .mat file's variable for edges, features or labels. Repeatable.", "--key", metavar="ROLE=NAME"
    ),
]
Directed = Annotated[bool, _option("Keep each edge's direction.", "--directed", metavar=None)]
SumRepeats = Annotated[
    bool, _option("Add up a repeated edge's weights, or else count its rows.", "--sum-repeats", metavar=None)
]
Bipartite = Annotated[
    bool | None, _option("Whether one end of the edges names things that the node table lacks.", metavar=None)
]

# Those of a command's arguments that are options of `read_graph`.
_OPTIONS = (
    *("id", "label", "split", "columns", "categorical", "text", "numeric", "ignore", "unlabelled"),
    *("source", "target", "weight", "keys", "directed", "sum_repeats"),
)


def printable(path: Path) -> str:
    """Its last part, whose bytes need not be text."""
    return path.name.encode(errors="surrogateescape").decode(errors="replace")


class Files:
    """What the user named, among a command's arguments."""

    def __init__(self, arguments: Mapping[str, Any]):
        self.data: str | None = arguments["data"]
        self.nodes, self.edges, features = (
            list(arguments[name] or ()) for name in ("nodes", "edges", "features")
        )
        if (self.data is None) != bool(self.nodes or self.edges):
            raise ValueError(
                "name the data once: a dataset or a whole graph's file, or else --nodes and --edges"
            )
        if len(features) > 1:
            raise ValueError("--features takes one file: join the matrices first")
        self.features: Path | None = features[0] if features else None
        self.options = {name: arguments[name] for name in _OPTIONS if arguments.get(name)}
        if arguments.get("bipartite") is not None:
            self.options["bipartite"] = arguments["bipartite"]
        if "keys" in self.options:
            if not all("=" in pair for pair in self.options["keys"]):
                raise ValueError("--key takes ROLE=NAME, such as edges=Network")
            self.options["keys"] = dict(pair.split("=", 1) for pair in self.options["keys"])
        if self.data is not None and suffix_of(self.data) in ATTRIBUTED:  # it is read as tables are
            self.nodes, self.data = [Path(self.data)], None

    @property
    def title(self) -> str:
        return printable(Path(self.data or [*self.nodes, *self.edges][0]))

    def check_not_overwritten(self, output: Path, model: Path | None) -> None:
        named = [
            Path(path).expanduser() for path in (self.data, *self.nodes, *self.edges, self.features) if path
        ]
        inputs = [*named, *(file for path in named for file in files_of(path))]
        own = [] if model is None else [model.expanduser(), *model_files(model.expanduser())]
        place = output.resolve()  # as it is written: new/../nodes.csv is nodes.csv
        for what, paths in (("inputs", inputs), ("model's own files", own)):
            if place.exists() and any(path.exists() and place.samefile(path) for path in paths):
                raise FileExistsError(f"cannot write {output}: it is one of the {what}")

    def read(self, seed: int = 0, like: Any = None, require_labels: bool = True) -> Dataset:
        """With the labelled nodes split for fitting."""
        if self.data is None:
            return read_graph(
                *self._tables(), **self.options, seed=seed, like=like, require_labels=require_labels
            )
        whole = self._whole(getattr(like, "reading", None) or {}, require_labels and like is None)
        return with_calibration(whole.split_for_fitting(seed), seed)

    def shard(self, ranks: Ranks, device: str) -> Dataset | None:
        """This rank's part, if they name a saved dataset that can be read in parts."""
        if self.data is None or self.features or self.options.keys() - {"directed"}:
            return None
        return saved_shard(Path(self.data).expanduser(), ranks, check_device(device))

    def source(self) -> Source:
        """For the papers' splits, which keep most labels for testing."""
        if self.data is None:
            return Source.unsplit(
                read_as_given(*self._tables(), Options(self.options, {}, needs_labels=True, seed=0))
            )
        whole = self._whole({}, needs_labels=True)
        # A dataset may have been saved with a split for fitting, as tables have.
        return whole if whole.details.get("calibration_mask") is None else Source.unsplit(whole.split())

    def _tables(self) -> tuple[Any, Any, Path | None]:
        nodes, edges = (paths[0] if len(paths) == 1 else paths or None for paths in (self.nodes, self.edges))
        return nodes, edges, self.features

    def _whole(self, earlier: dict[str, Any], needs_labels: bool) -> Source:
        assert self.data is not None
        given = self.options | ({"features": self.features} if self.features else {})
        if unused := given.keys() - {"directed", "keys"}:
            raise ValueError(f"{self.data} is a whole graph, and takes no {min(unused)} option")
        if needs_labels:
            check_may_hold_labels(self.data)
        keys = self.options.get("keys", earlier.get("keys") if self.data.lower().endswith(".mat") else None)
        return read(self.data, directed=bool(given.get("directed", earlier.get("directed"))), keys=keys)
