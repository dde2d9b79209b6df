"""Which cells are wanted, and the order of the runs that fill them."""

from collections.abc import Collection, Sequence

from .experiments import CITATION, DENSE, GCN_FAMILY, Experiment, Run
from .tables import Table, all_tables

PAPERS_SEEDS, SEEDS, LONG_RUNS_SEEDS = 50, 10, 3
_SMALL = ("cora", "citeseer")


class Plan:
    """The chosen tables, cut down to the chosen datasets. None chooses all, or quick mode's few."""

    def __init__(
        self,
        tables: Sequence[str] | None = None,
        datasets: Sequence[str] | None = None,
        seeds: int | None = None,
        quick: bool = False,
    ):
        known = all_tables()
        _check_names("table", tables or (), known)
        _check_names("dataset", datasets or (), CITATION + DENSE)
        datasets = datasets or (_SMALL if quick else CITATION + DENSE)
        self.quick, self._seeds = quick, seeds or (1 if quick else None)
        self.tables: dict[str, Table] = {}
        for name, table in known.items():
            cells = [cell for cell in table.cells if cell.experiment.dataset in datasets]
            if quick:
                cells = [cell._replace(experiment=cell.experiment.shortened()) for cell in cells]
            if cells and (not tables or name in tables):
                self.tables[name] = table._replace(cells=tuple(cells))
        if not self.tables:
            raise ValueError(f"the tables {', '.join(tables or ())} have no cell for {', '.join(datasets)}")

    def seeds(self, experiment: Experiment) -> int:
        if self._seeds:
            return self._seeds
        if experiment.is_long:
            return LONG_RUNS_SEEDS
        is_cheap = experiment.model in GCN_FAMILY and experiment.dataset in _SMALL
        return PAPERS_SEEDS if is_cheap else SEEDS

    def runs(self) -> list[Run]:
        """Each once, and seed by seed, so that stopping early leaves whole tables with fewer seeds."""
        experiments = dict.fromkeys(cell.experiment for table in self.tables.values() for cell in table.cells)
        runs = [Run(experiment, seed) for experiment in experiments for seed in range(self.seeds(experiment))]
        return sorted(runs, key=lambda run: run.seed)


def _check_names(kind: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {kind} {name!r} to reproduce; the {kind}s are {', '.join(known)}")
