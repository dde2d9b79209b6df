"""What each rank of test_shards.py does: `python -m tests.sharding.one_rank FOLDER [MODEL ...]`.

A launch takes seconds, so one runs every case and saves the outcomes. It ends with the last rank's death.
"""

import contextlib
import dataclasses
import errno
import math
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import graphuq as gq
from graphuq.core.ranks import join_ranks
from graphuq.data import sharding, writing
from graphuq.data.sharding import cut_shard, read_shard
from graphuq.graph import gkde
from graphuq.graph.shards import exchange, share_of
from graphuq.graph.shards.prior import sharded_prior
from graphuq.ops import sharded
from graphuq.preprocessing import scaling
from graphuq.survey import shift

from ..training.one_rank import ALWAYS_DUE, command
from ..training.outcomes import after_writes
from .cases import FIT, GRAPHS, NODES, fitted, grown, plain, rows_of, with_gradients

CPU = torch.device("cpu")


class Largest(TorchDispatchMode):
    """The most rows of any new matrix."""

    rows = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        results = function(*args, **kwargs or {})
        for one in () if function.is_view else tree_leaves(results):
            if isinstance(one, torch.Tensor) and one.dim() > 1 and one[:1].numel() > 1:
                self.rows = max(self.rows, len(one))
        return results


@contextlib.contextmanager
def estimated_priors():
    with mock.patch.object(gkde, "AFFORDABLE_WORK", 1), mock.patch.object(gkde, "FEWEST_SAMPLES", 5):
        yield


def complaint(call, *arguments, **options):
    try:
        call(*arguments, shard=True, **options)
    except (ValueError, OSError, MemoryError) as error:
        return str(error)


def models(names, folder):
    """The plain graph is given whole, and the awkward one as a saved dataset."""
    for name in names:
        for graph, data in (("plain", plain()), ("awkward", folder / "awkward")):
            model, gradients = with_gradients(name, data, shard=True)
            result = model.predict(data, seed=1, shard=True)
            yield ("model", name, graph), (model, gradients, rows_of(result), result.nodes)
    for graph, make in GRAPHS.items():
        yield (
            ("grown", graph),
            rows_of(fitted("s-bgcn-t-k", make()).predict(grown(make()), seed=1, shard=True)),
        )


def priors(ranks):
    for graph, make in GRAPHS.items():
        shard = cut_shard(make(), ranks, CPU)
        nodes = (shard.y >= 0).nonzero()[:, 0]
        yield ("prior", graph), sharded_prior(shard.graph, nodes, shard.y[nodes], 3, 1.5)
        with estimated_priors():
            yield ("estimated prior", graph), sharded_prior(shard.graph, nodes, shard.y[nodes], 3, 1.5)


def bounds(ranks, folder):
    shard = read_shard(folder / "awkward", ranks, CPU)
    yield "labels", int((shard.y >= 0).sum())
    few_labels = cut_shard(dataclasses.replace(plain(), calibration_mask=None), ranks, CPU)
    samples = mock.patch.object(scaling, "_MOST_ROWS", 50), mock.patch.object(shift, "_MOST_NODES", 50)
    with samples[0], samples[1], Largest() as largest:
        for name in ("s-bgcn-t-k", "s-bgat-t-k"):
            fitted(name, few_labels, shard=True).predict(few_labels, shard=True)
    yield "most rows", largest.rows
    with mock.patch.object(exchange, "MOST_ROWS", 16), mock.patch.object(sharded, "_FLOATS_AT_ONCE", 50):
        model = fitted("s-bgcn-t-k", folder / "plain", shard=True)
        yield "in small rounds", rows_of(model.predict(folder / "plain", seed=1, shard=True))

    path = gq.Graph(torch.stack([torch.arange(NODES - 1), torch.arange(1, NODES)]), NODES, undirected=True)
    shard = cut_shard(dataclasses.replace(plain(), graph=path), ranks, CPU)
    halo = shard.graph.adjacency.pattern.halo
    before = halo.sent
    gq.ops.aggregate(shard.graph, torch.ones(shard.graph.num_nodes, 10))
    yield "bytes along a path", share_of(shard.graph).count(halo.sent - before)


def evenness(ranks):
    """All edges end in the first tenth of the nodes."""
    edges = torch.arange(10 * NODES)
    graph = gq.Graph(torch.stack([edges // 10, edges % (NODES // 10)]), NODES)
    yield "even nodes", cut_shard(dataclasses.replace(plain(), graph=graph), ranks, CPU).graph.num_nodes


def parts(ranks, folder):
    """Only the last rank has ids that are text. It then fails to write, which must spare the first save."""
    data = dataclasses.replace(plain(), ids=(*range(NODES - 1), "last"))
    fitted("gcn", data).predict(data, shard=True).save(folder / "mixed ids")
    yield "saved", pd.read_parquet(folder / "mixed ids")
    other, full = fitted("gcn", data, seed=1).predict(data, shard=True), OSError(errno.ENOSPC, "")
    failing = mock.patch.object(writing, "_write_frames", side_effect=full)
    with failing if ranks.rank == ranks.size - 1 else contextlib.nullcontext():
        yield "failed save", complaint(lambda shard: other.save(folder / "mixed ids"))


def complaints(rank, folder):
    data, model = plain(), fitted("gcn", plain())
    yield "seed=1, not 0", complaint(fitted, "gcn", data, seed=rank)
    yield "other saved datasets", complaint(model.predict, folder / ("awkward" if rank else "plain"))
    yield "other edges or features", complaint(model.predict, dataclasses.replace(data, x=data.x + rank))
    yield "other labels", complaint(fitted, "gcn", dataclasses.replace(data, y=(data.y + rank) % 3))
    yield "feature 3 of node 290 is nan", complaint(model.predict, folder / "with a NaN")
    yield "x.npy is truncated or damaged", complaint(model.predict, folder / "damaged")
    yield "absent is missing", complaint(model.predict, folder / ("absent" if rank else "plain"))
    with mock.patch.dict(os.environ, {"GRAPHUQ_MEMORY_GB": "1e-6" if rank else "1"}):
        yield "more of them, on more machines", complaint(fitted, "gcn", data)


def main(folder, *names):
    ranks = join_ranks(True, CPU)
    outcomes = dict([*evenness(ranks), *parts(ranks, folder)])
    with mock.patch.object(sharding, "MOST_UNEVEN", math.inf):  # so that a rank may have a single node
        outcomes |= dict([*models(names, folder), *priors(ranks), *bounds(ranks, folder)])
    outcomes["complaints"] = dict(complaints(ranks.rank, folder))
    torch.save(outcomes, folder / f"outcomes-{ranks.rank}.pt")

    fit = [*FIT, folder / "plain", "--shard"]
    command(*fit, "-o", folder / "model")
    command("predict", folder / "model", folder / "awkward", "--shard", "-o", folder / "parts")
    # After the teacher's two epochs and two of the student's four.
    is_last = ranks.rank == ranks.size - 1
    with ALWAYS_DUE, after_writes(4, lambda: is_last and os.kill(os.getpid(), signal.SIGKILL)):
        command(*fit, "-o", folder / "never", "--checkpoint", folder / "killed")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
