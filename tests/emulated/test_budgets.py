"""What the host asks of the device on Cora, where kernels take microseconds and so the host sets the pace."""

import contextlib
import dataclasses
import operator
from collections import Counter

import pytest
import torch

import graphuq as gq
from benchmarks.graphs import CORA
from graphuq.core.keys import as_key
from graphuq.core.temperature import best_temperature
from graphuq.graph.sampling import Sampler
from graphuq.models.catalogue import RECIPES, find_recipe
from graphuq.training import loop

from . import pretend

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # a few epochs fit badly, and graphuq says so

KINDS = ("launches", "operations", "synchronisations")
SAMPLES = 500
WORKS = ("epoch", "validation", f"{SAMPLES} samples")
# The most (Triton launches, torch operations, synchronisations) in an epoch, a validation and a prediction.
BUDGETS = {
    "auto": ((28, 90, 0), (9, 140, 1), (115, 570, 17)),
    "blend": ((24, 80, 0), (9, 100, 1), (70, 250, 16)),
    "s-bgcn-t-k": ((11, 20, 0), (0, 2, 1), (25, 105, 10)),
    "s-bgat-t-k": ((13, 55, 0), (3, 40, 1), (25, 160, 10)),
    "gcn-bbgdc": ((16, 80, 0), (7, 40, 1), (35, 130, 10)),
    "gcn-bde-arm": ((16, 200, 0), (3, 55, 1), (25, 140, 10)),  # a Bernoulli rate has no kernel of its own
    "gcnii-gdc": ((250, 950, 0), (105, 400, 1), (300, 1080, 10)),  # it has 32 layers
    "gpn": ((26, 720, 0), (11, 230, 1), (15, 300, 10)),  # nor have the flows
}
ANY_RECIPE = ((24, 110, 0), (7, 40, 1), (35, 160, 10))


@pytest.fixture(scope="module")
def cora():
    source = CORA if CORA.present else CORA.stand_in
    return source.name, dataclasses.replace(source.load(torch.device("cpu")), name="cora")


def totals(counts):
    return tuple(getattr(counts, kind).total() for kind in KINDS)


def counted(work, *arguments, **keywords):
    with pretend.counting() as counts:
        work(*arguments, **keywords)
    return counts


def costs(data, name, monkeypatch):
    """Of all that `fit` does in its third epoch, of the validation after it, and of a prediction.

    There is one of the first two for each network that it trains.
    """
    epochs, validations, between = [], [], contextlib.ExitStack()
    record = loop._Run._record

    def counted_record(run, loss):
        between.close()
        counts = counted(record, run, loss)
        if run.stage.epoch == 2:
            epochs.append(between.enter_context(pretend.counting()))
        elif run.stage.epoch == 3 and len(run.stage.history) > 1:  # the first builds what is cached
            validations.append(counts)

    monkeypatch.setattr(loop._Run, "_record", counted_record)
    teacher = {"teacher_epochs": 3} if find_recipe(name, None, {}).teacher == "pretrained" else {}
    model = gq.fit(data, name, seed=0, epochs=3, validate_every=1, **teacher)
    prediction = counted(model.predict, data, samples=SAMPLES, seed=0)
    return epochs, validations, [prediction]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name == "gcn-bbgdc")) for name in RECIPES]
)
def test_a_recipe_keeps_to_its_budget(cora, name, table, monkeypatch):
    graph, data = cora
    with pretend.device():
        measured = dict(zip(WORKS, costs(data.to("cuda"), name, monkeypatch), strict=True))
    cells = {work: " / ".join(map(str, max(map(totals, each)))) for work, each in measured.items()}
    table(f"{' / '.join(KINDS)} on {graph}", name, **cells)
    for (work, each), budget in zip(measured.items(), BUDGETS.get(name, ANY_RECIPE), strict=True):
        for counts in each:
            assert all(map(operator.le, totals(counts), budget)), f"{work} is over {budget}:\n{counts}"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("longest", "merges"),
    [(1024, {}), (1025, {"_merge_sums": 2, "_merge_softmax": 1})],
    ids=["no hub", "a hub"],
)
@pytest.mark.parametrize("batches", [False, True], ids=["whole", "a block"])
def test_only_a_hub_is_merged(longest, merges, batches):
    """One node has `longest` incoming edges with its loop, and none has many outgoing ones."""
    with pretend.device():
        sources = torch.arange(1, longest)
        ring = torch.stack([sources, sources.roll(1)])
        graph = gq.Graph(torch.cat([torch.stack([sources, 0 * sources]), ring], dim=1)).to("cuda")
        if batches:
            sampler = Sampler(graph, [-1], loops="kept", device=graph.device)
            (graph,) = sampler.everywhere(as_key(0, graph.device))
        x = torch.ones(longest, 4, device="cuda", requires_grad=True)
        for conv in (gq.nn.GCNConv(4, 4).cuda(), gq.nn.GATConv(4, 4).cuda()):
            conv(x, graph).sum().backward()
        with pretend.counting() as counts:
            for conv in (gq.nn.GCNConv(4, 4).cuda(), gq.nn.GATConv(4, 4).cuda()):
                conv(x, graph).sum().backward()
    assert Counter({name: n for name, n in counts.launches.by_name().items() if "merge" in name}) == Counter(
        merges
    )


@pytest.mark.quick
def test_the_search_for_a_temperature_never_waits():
    logits, labels = 3 * torch.randn(500, 7), torch.randint(7, (500,))
    logits[torch.arange(300), labels[:300]] += 5
    logits[0, labels[0]] = -torch.inf
    with pretend.device():
        arguments = logits.cuda(), labels.cuda()
        with pretend.counting() as counts:
            temperature = best_temperature(*arguments)
        assert not counts.synchronisations and counts.operations.total() < 100
        assert float(temperature) == pytest.approx(gq.calibration.fit_temperature(logits, labels), rel=1e-8)


@pytest.mark.quick
def test_aggregate_is_one_launch_and_one_operation_for_its_seed(cora):
    with pretend.device():
        graph, x = cora[1].graph.to("cuda"), torch.ones(2708, 8, device="cuda")
        gq.ops.aggregate(graph, x)
        assert totals(counted(gq.ops.aggregate, graph, x, drop=0.5)) == (1, 1, 0)
