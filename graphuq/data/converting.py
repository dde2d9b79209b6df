"""`convert`: from any whole graph to a saved dataset, and from an OGB folder without ever holding it."""

import os
from pathlib import Path

from ..core.forks import fork_safe
from ..core.storage import real_path
from .dataset import Dataset
from .loading import load
from .ogb import map_ogb, ogb_files
from .saved import check_destination


@fork_safe
def convert(
    source: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    seed: int | None = 0,
    directed: bool = False,
) -> Dataset:
    """Saves what `load` reads, and returns it mapped. An OGB folder may be larger than memory.

    Args:
        source: A dataset's name or path.
        folder: As for `Dataset.save`. Its disk needs room for about three times the result meanwhile.
        seed: Picks among the data's own splits, or draws one where it has none.
        directed: Keep the edges as they are stored, and do not add their reverses.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     gq.synthetic_graph(100, 400, 8, 2).save(f"{folder}/one")
        ...     gq.data.convert(f"{folder}/one", f"{folder}/other").graph.num_edges
        400
    """
    path, place = Path(source).expanduser(), Path(folder).expanduser()
    scratch = scratch_for(place)
    if path.is_dir() and ogb_files(path):
        return saved_as(map_ogb(path, directed, scratch).split(seed), place)
    return saved_as(load(source, seed=seed, directed=directed), place)


def scratch_for(folder: Path) -> Path:
    """A place on the disk that is to hold the dataset, once it is sure that it may be saved there."""
    check_destination(folder)
    place = real_path(folder)
    return next(own for own in (place, *place.parents) if own.is_dir())


def saved_as(data: Dataset, folder: Path) -> Dataset:
    data.save(folder)
    return load(folder)
