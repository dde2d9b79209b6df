"""What each rank of test_ranks.py does: `python -m tests.training.one_rank FOLDER`.

A launch takes seconds, so one runs every case and saves the outcomes. It ends with the last rank's death.
"""

import dataclasses
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import torch

import graphuq as gq
from graphuq import cli
from graphuq.training.checkpoint import Checkpoint

from ..fixtures.make_model_v1 import FOLDER
from ..ops.generated import communities
from .outcomes import after_writes

SMALL = {"hidden": 8, "epochs": 4, "teacher_epochs": 2, "validate_every": 2, "samples": 3}
# 30 training nodes make batches of 1, where a rank has none, or of 8, 8, 7 and 7.
NOISELESS = {size: SMALL | {"dropout": 0.0, "fanout": 2, "batch_size": size} for size in (1, 8)}
NOISELESS[1] |= {"epochs": 1, "teacher_epochs": 1}
NOISY = {
    "s-bgat-t-k": {"teacher": "joint", "heads": 2, "batch_size": 1, "epochs": 1},
    "gcn-bbgdc-arm": {"batch_size": 1, "epochs": 1, "renormalize": True},
    "s-bgdc-t-k": {"batch_size": 8, "averaging": 0.5},
    "auto": {},
}
PREDICTIONS = [
    ("s-bgcn", {"samples": 21}),
    ("s-bgcn", {"samples": 1}),
    ("gcn", {}),
    ("gcn", {"fanout": 2}),
    ("gcn-bbgdc", {}),
    ("auto", {}),
]
FILES = ["--nodes", f"{FOLDER}/nodes.csv", "--edges", f"{FOLDER}/edges.csv"]
FIT = ["fit", *FILES, "--model", "s-bgcn-t-k", "--checkpoint-seconds", "0"]
FIT += [f"--set={name}={value}" for name, value in (SMALL | {"batch_size": 5, "fanout": 2}).items()]
# So that every rank comes by the same writes, though only the first one makes them.
ALWAYS_DUE = mock.patch.object(Checkpoint, "is_due", lambda _: True)


def quick_model(name):
    return gq.fit(communities(), name, seed=0, hidden=8, epochs=3, samples=3)


def complaint(call, *arguments, **options):
    try:
        call(*arguments, distributed=True, **options)
    except (ValueError, OSError) as error:
        return str(error)


def command(*words):
    sys.argv = ["graphuq", *map(str, words)]
    try:
        cli.main()
    except SystemExit as stop:
        if stop.code:
            raise


def cases(rank, folder):
    data = communities()
    for size, settings in NOISELESS.items():
        yield ("noiseless", size), gq.fit(data, "s-bgcn-t-k", seed=0, distributed=True, **settings)

    for name, settings in NOISY.items():
        settings = SMALL | settings | {"distributed": True}
        if name == "auto":
            del settings["teacher_epochs"]
        torch.manual_seed(rank)
        yield ("unbroken", name), gq.fit(data, name, **settings)
        if settings["epochs"] > 1:
            torch.manual_seed(rank)
            yield ("resumed", name), stopped_and_resumed(data, name, folder / f"{name}-{rank}", settings)

    for index, (name, options) in enumerate(PREDICTIONS):
        model = quick_model(name)
        torch.manual_seed(rank)
        yield ("prediction", index), model.predict(data, distributed=True, **options)

    if rank == 0:  # inside a group, but not asked to share
        yield "alone", gq.fit(data, "gcn", seed=0, batch_size=8, **SMALL).predict(data, fanout=2, seed=0)

    own = dataclasses.replace(data, x=data.x * (1 + rank))
    relabelled = dataclasses.replace(data, y=data.y.roll(rank))
    yield "other edges or features", complaint(gq.fit, own, "gcn", **SMALL)
    yield "other labels or splits", complaint(gq.fit, relabelled, "gcn", **SMALL)
    yield "seed=1, not 0", complaint(gq.fit, data, "gcn", seed=rank, **SMALL)
    yield "batch_size=9, not 8", complaint(gq.fit, data, "gcn", batch_size=8 + rank, **SMALL)
    yield "not a graphuq checkpoint", complaint(gq.fit, data, "gcn", checkpoint=__file__)
    yield "rank 1 has other edges", complaint(model.predict, own)
    yield "samples=3, not 2", complaint(model.predict, data, samples=2 + rank)
    yield "other weights", complaint(gq.fit(data, "gcn", seed=rank, **SMALL).predict, data)


def stopped_and_resumed(data, name, checkpoint, settings):
    with ALWAYS_DUE, after_writes(3):
        gq.fit(data, name, checkpoint=checkpoint, **settings)
    return gq.fit(data, name, checkpoint=checkpoint, **settings)


def main(folder):
    rank, last = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]) - 1
    torch.save(dict(cases(rank, folder)), folder / f"outcomes-{rank}.pt")

    os.environ["TORCHELASTIC_RUN_ID"] = "test"  # as torchrun sets it
    command(*FIT, "-o", folder / f"model-{rank}")
    command("predict", folder / "model-0", *FILES, "-o", folder / f"predictions-{rank}.csv")
    command("evaluate", *FILES, "--model=gcn", "--set=epochs=2", "--set=fanout=2", "--seeds=1", "--json")
    # After the teacher's two epochs and two of the student's four.
    with ALWAYS_DUE, after_writes(4, lambda: rank == last and os.kill(os.getpid(), signal.SIGKILL)):
        command(*FIT, "-o", folder / "never", "--checkpoint", folder / "killed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
