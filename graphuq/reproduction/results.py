"""A plan's tables, filled from whichever of its runs have finished."""

import math
import statistics
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from ..evaluation.metrics import summarise
from .departures import DEPARTURES
from .experiments import Experiment
from .plan import Plan
from .records import Record, read_former_record, read_record
from .tables import Cell

FORMAT = 1


class Measured(NamedTuple):
    """Fractions. One seed has no spread, and none has no mean."""

    seeds: int
    mean: float | None = None
    std: float | None = None

    @property
    def standard_error(self) -> float | None:
        return None if self.std is None else self.std / math.sqrt(self.seeds - 1)


class Results:
    def __init__(self, plan: Plan, folder: Path):
        self.plan, runs = plan, plan.runs()
        self._records: dict[Experiment, list[Record]] = defaultdict(list)
        for run in runs:
            if record := read_record(folder, run) or read_former_record(folder, run):
                self._records[run.experiment].append(record)
        finished = [record for records in self._records.values() for record in records]
        self.planned, self.finished = len(runs), len(finished)
        self.seconds = sum(record.seconds for record in finished)
        self.environments = list(
            {str(record.environment): record.environment for record in finished}.values()
        )
        datasets = dict.fromkeys(run.experiment.dataset for run in runs)
        begun = {experiment.dataset for experiment in self._records}
        self.not_measured = [dataset for dataset in datasets if dataset not in begun]
        self.departures = {table.source: DEPARTURES[table.source] for table in plan.tables.values()}

    def measured(self, cell: Cell) -> Measured:
        runs = [record.figures for record in self._records[cell.experiment] if cell.figure in record.figures]
        if not runs:
            return Measured(0)
        summary = summarise({cell.figure: figures[cell.figure]} for figures in runs)[cell.figure]
        return Measured(len(runs), summary["mean"], summary["std"] if len(runs) > 1 else None)

    def variation_curves(self) -> dict[str, list[list[float]]]:
        """By model, rows of an epoch and each hidden layer's mean, for the epochs that every seed reached."""
        cells = self.plan.tables["variation"].cells if "variation" in self.plan.tables else ()
        curves = {}
        for cell in cells:
            by_epoch = zip(*(record.variation for record in self._records[cell.experiment]), strict=False)
            curves[cell.experiment.model] = [
                [statistics.fmean(values) for values in zip(*rows, strict=True)] for rows in by_epoch
            ]
        return curves

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "quick": self.plan.quick,
            "runs": {"planned": self.planned, "finished": self.finished, "seconds": round(self.seconds, 2)},
            "environments": self.environments,
            "not_measured": self.not_measured,
            "tables": {
                name: {
                    "source": table.source,
                    "title": table.title,
                    "note": table.note,
                    "cells": [self._cell_as_json(cell) for cell in table.cells],
                }
                for name, table in self.plan.tables.items()
            },
            "variation_curves": self.variation_curves(),
            "departures": self.departures,
        }

    def _cell_as_json(self, cell: Cell) -> dict[str, Any]:
        experiment, measured = cell.experiment, self.measured(cell)
        printed = [float(Decimal(number) / 100) for number in cell.paper.split("±")] if cell.paper else []
        return {
            "dataset": experiment.dataset,
            "model": experiment.model,
            "settings": dict(experiment.settings),
            "left_out": list(experiment.left_out),
            "figure": cell.figure,
            **measured._asdict(),
            "standard_error": measured.standard_error,
            "paper": dict(zip(("mean", "std"), (*printed, None), strict=False)) if printed else None,
        }
