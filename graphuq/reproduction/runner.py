"""Carrying out runs, in this process or in several."""

import functools
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import NamedTuple

import joblib  # type: ignore[import-untyped]
import torch

from .. import __version__
from ..data import leave_out, read
from ..evaluation.metrics import areas, score, variation_figures
from ..models.fitting import fit
from ..models.ignored import heeded_settings
from .experiments import Run
from .records import Record, read_record, write_record

_source = functools.cache(read)  # a process reads each dataset once


class Outcome(NamedTuple):
    run: Run
    failure: str | None = None


def fetch(dataset: str) -> None:
    """Downloads and checks it once, before the jobs all would."""
    read(dataset)


def _measure(run: Run, device: torch.device) -> Record:
    experiment = run.experiment
    whole = _source(experiment.dataset).split(run.seed).to(device)
    data = leave_out(whole, experiment.left_out) if experiment.left_out else whole
    start = time.process_time()
    settings = heeded_settings(experiment.model, experiment.dataset, experiment.settings)
    model = fit(data, experiment.model, seed=run.seed, **settings)
    prediction = model.predict(data, seed=run.seed)
    figures = score(prediction, data) | variation_figures(model)
    if experiment.ranks_every_node:
        figures |= areas(prediction, data, (whole.y >= 0) & ~(whole.train_mask | whole.val_mask))
    variation = [[row["epoch"], *row["total_variation"]] for row in model.history if "total_variation" in row]
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    environment = {"graphuq": __version__, "torch": str(torch.__version__), "device": hardware}
    return Record(figures, model.epoch, variation, round(time.process_time() - start, 2), environment)


def _finish(run: Run, folder: Path, device: torch.device) -> Outcome:
    if read_record(folder, run):  # another process came first
        return Outcome(run)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the best use of a core, and the figures do not depend on the number of jobs
    try:
        write_record(folder, run, _measure(run, device))
    except FloatingPointError as error:  # one seed that diverges should not end hours of work
        return Outcome(run, str(error))
    finally:
        torch.set_num_threads(threads)
    return Outcome(run)


def carry_out(runs: Sequence[Run], folder: Path, device: torch.device, jobs: int) -> Iterator[Outcome]:
    """Starts the runs in their order, and yields each as it ends."""
    parallel = joblib.Parallel(max(1, min(jobs, len(runs))), batch_size=1, return_as="generator_unordered")
    try:
        yield from parallel(joblib.delayed(_finish)(run, folder.resolve(), device) for run in runs)
    except BrokenExecutor as error:
        raise ChildProcessError(
            "a job was killed, perhaps for lack of memory. Finished runs are kept: go on with fewer --jobs"
        ) from error
