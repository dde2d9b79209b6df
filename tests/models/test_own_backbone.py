"""`fit` on a user's own module. tests/models/test_tables.py has what it shares with every backbone."""

import dataclasses
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GAT, GCN, GIN, GraphSAGE, Sequential

import graphuq as gq
from graphuq.models.catalogue import RECIPES

from ..ops.generated import communities
from ..predicting.tables import FILES, generate
from ..training.outcomes import after_writes, assert_same_model
from .modules import Plain, sage

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SBGNN = [name for name in RECIPES if name.startswith(("s-gcn", "s-bgcn", "s-gat", "s-bgat"))]
MODULES = {
    "batch norm": sage,
    "jumping knowledge": partial(sage, jk="lstm"),
    "lazy sizes": lambda inputs, outputs: sage(-1, outputs),
    "cached edges": lambda inputs, outputs: GCN(inputs, 16, 2, outputs, dropout=0.3, cached=True),
    "attention": lambda inputs, outputs: GAT(inputs, 16, 2, outputs, dropout=0.3, heads=2),
    "built in eval mode": lambda inputs, outputs: GIN(inputs, 16, 2, outputs, dropout=0.3, jk="cat").eval(),
    "tied weights": Plain,
    "a buffer that learns": lambda inputs, outputs: Centring(inputs, outputs),
    "float64": lambda inputs, outputs: Plain(inputs, outputs).double(),
}


class Centring(Plain):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("centre", torch.zeros(inputs), persistent=False)

    def forward(self, x, edge_index):
        if torch.is_grad_enabled():
            self.centre.lerp_(x.mean(0), 0.3)
        return super().forward(x - self.centre, edge_index)


@pytest.fixture(scope="module")
def data():
    return communities()


def fit(data, make, name="s-bgcn-t-k", **options):
    teacher = {"teacher_epochs": 3} if "-t" in name and options.get("teacher") != "joint" else {}
    samples = {"samples": 3} if name not in ("s-gcn", "s-gat", "gcn") else {}
    return gq.fit(data, name, backbone=make, **{"seed": 0, "epochs": 3} | teacher | samples | options)


@pytest.mark.parametrize("name", ["auto", "gcn", "gcn-drop", "gat-drop", *SBGNN])
@pytest.mark.parametrize("dataset", [None, "cora"])
def test_every_sbgnn_recipe_takes_it_without_a_warning(name, dataset, data):
    model = fit(dataclasses.replace(data, name=dataset), sage, name)
    result = model.predict(data, seed=0)
    assert type(model.backbone.module) is GraphSAGE and result.probs.isfinite().all()
    assert (result.vacuity is None) == (model.recipe.head == "softmax")
    assert result.epistemic.mean() > 1e-4 if model.recipe.monte_carlo else result.epistemic is None


@pytest.mark.parametrize("kind", MODULES)
def test_it_resumes_and_loads_bit_for_bit(kind, data, tmp_path):
    make, options = MODULES[kind], {"teacher": "joint", "averaging": 0.5, "validate_every": 2}
    model = fit(data, make, **options)
    for writes in (1, 1, 99):
        with after_writes(writes):
            resumed = fit(data, make, checkpoint=tmp_path / "checkpoint", checkpoint_seconds=0, **options)
    assert_same_model(resumed, model)
    model.save(tmp_path / "model")
    loaded, other = gq.load_model(tmp_path / "model", backbone=make), communities(nodes=60)
    with pytest.warns(UserWarning, match="calibration no longer applies"):
        results = [one.predict(graph, seed=1).probs for graph in (data, other) for one in (model, loaded)]
    assert_close(results[::2], results[1::2], rtol=0, atol=0)
    assert kind != "tied weights" or loaded.backbone.module.own.weight is loaded.backbone.module.sent.weight


def test_the_teacher_and_the_prior_both_count(data):
    plain, taught, with_prior = (
        fit(data, sage, name, **more).predict(data, seed=0).probs
        for name, more in [
            ("s-bgcn", {}),
            ("s-bgcn-t", {"teacher_ramp": 0}),
            ("s-bgcn", {"prior_weight": 0.1}),
        ]
    )
    assert not torch.allclose(plain, taught, atol=1e-3) and not torch.allclose(plain, with_prior, atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"select": "last"}, {"select": "last", "averaging": 0.9}], ids=str)
def test_batch_norm_ends_with_the_statistics_of_the_weights_that_are_kept(settings, data):
    model = fit(data, sage, "s-bgcn", epochs=12, features="raw", **settings)
    module, before = (
        model.backbone.module,
        {name: value.clone() for name, value in model.state_dict().items()},
    )
    norm, hidden = module.norms[0].module, module.convs[0](data.x.to_dense(), data.graph.edge_index)
    assert_close((norm.running_var, norm.running_mean), torch.var_mean(hidden, 0))
    model.predict(data)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert norm.momentum == 0.1 and not any(part.training for part in model.modules())


def test_it_is_always_called_with_the_whole_graph_and_cannot_change_the_data():
    data, calls = communities(sparse=False), []

    def make(inputs, outputs):
        module = Plain(inputs, outputs)
        module.register_forward_pre_hook(lambda _, given: calls.append([part.clone() for part in given]))
        return module

    x = data.x.clone()
    fit(data, make, "s-bgcn", features="raw", validate_every=1).predict(data)
    assert_close(calls, [[x, data.graph.edge_index]] * len(calls), rtol=0, atol=0)
    assert len(calls) > 6 and torch.equal(data.x, x)


def test_threads_end_as_each_would_alone(data):
    def probs(seed):
        return fit(data, Plain, seed=seed).predict(data, seed=seed).probs

    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(probs, range(3))), list(map(probs, range(3))), rtol=0, atol=0)


def test_a_rate_that_it_learns_gets_its_kl_term(data):
    def make(inputs, outputs):
        return Sequential("x, edges", [(gq.nn.GDCConv(inputs, outputs, learn="bernoulli"), "x, edges -> x")])

    rates = [
        fit(data, make, "s-bgcn", epochs=30, select="last", lr=0.1, kl_weight=weight).predict(data).drop_rates
        for weight in (0, 1000)
    ]
    assert abs(rates[1] - 0.2) < 0.05 < abs(rates[0] - 0.2)  # the prior keeps 0.8


def one_module():
    module = Plain(12, 3)
    return lambda inputs, outputs: module


def with_sparse_state(inputs, outputs):
    module = Plain(inputs, outputs)
    module.register_buffer("edges", torch.eye(2).to_sparse())
    return module


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (
            lambda inputs, outputs: sage(inputs, 5),
            {},
            ValueError,
            r"\[90, 3\], but returned .*\[90, 5\].*`outputs`",
        ),
        (partial(Plain, ending=lambda out: out.mean(0)), {}, ValueError, r"returned torch.float32 \[3\]"),
        (partial(Plain, ending=lambda out: (out, out)), {}, ValueError, "returned a tuple.*only those"),
        (partial(Plain, ending=lambda out: out * 0 / 0), {}, ValueError, "NaN in its first pass"),
        (lambda: Plain(12, 3), {}, TypeError, r"factory with \(12, 3\)"),
        (
            lambda inputs, outputs: sage(7, outputs),
            {},
            RuntimeError,
            r"x \[90, 12\].*and 12 features",
        ),
        (torch.nn.Linear, {}, TypeError, r"module\(x, edge_index\)"),
        (Plain(12, 3), {}, TypeError, r"not a Plain: pass backbone=make"),
        (3, {}, TypeError, "a name or a function"),
        (lambda inputs, outputs: None, {}, TypeError, "returned a NoneType"),
        ("custom", {}, ValueError, "pass backbone=make"),
        ("gnc", {}, ValueError, "backbone must be one of 'gcn'"),
        (one_module(), {}, ValueError, "the same weights"),
        (one_module(), {"name": "s-bgcn", "ensemble": 2}, ValueError, "the same weights"),
        (lambda *sizes: Plain(*sizes).requires_grad_(False), {}, ValueError, "nothing to fit"),
        (with_sparse_state, {}, TypeError, "'edges'.*persistent=False"),
        (sage, {"batch_size": 16}, ValueError, "batch_size and fanout would give"),
        (sage, {"fanout": -1}, ValueError, "batch_size and fanout would give"),
        (sage, {"hidden": 8}, ValueError, "'hidden' does not apply"),
    ],
)
def test_mistakes_are_named(make, options, error, message, data):
    with pytest.raises(error, match=message):
        fit(data, make, **options)


def test_a_prediction_from_sampled_neighbours_is_refused(data):
    with pytest.raises(ValueError, match="fanout would give"):
        fit(data, sage, "gcn").predict(data, fanout=2)


@pytest.mark.parametrize(
    ("make", "name", "message"),
    [
        (partial(sage, dropout=0.0), "s-bgcn", "nothing in your module is random"),
        (partial(Plain, ending=lambda out: out.log_softmax(1)), "s-gcn", "ends in a softmax"),
        (partial(Plain, ending=lambda out: out.softmax(1)), "gcn", "ends in a softmax"),
        (partial(Plain, ending=lambda out: out.log_softmax(1)), "gcn", None),
        (sage, "s-bgdc-t-k", "ignoring 'drop', 'learn', 'blocks'"),
        (sage, "gpn", "ignoring 'gpn'"),
    ],
)
def test_what_would_mislead_is_warned_of(make, name, message, data):
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as shown:
        gq.fit(data, name, backbone=make, epochs=1, **{"teacher_epochs": 1} if "-t" in name else {})
    assert [(message in str(one.message), one.filename) for one in shown] == [(True, __file__)] * bool(
        message
    )


def test_edge_weights_are_named_as_ignored(data):
    graph = gq.Graph(data.graph.edge_index, 90, 1 + torch.rand(data.graph.num_edges))
    with pytest.warns(UserWarning, match=r"'edge_weight', since your module is called as module\(x"):
        fit(dataclasses.replace(data, graph=graph), sage, "gcn")


def test_loading_needs_the_same_factory(data, tmp_path):
    fit(data, sage, "s-bgcn").save(tmp_path / "own")
    fit(data, "gcn", "s-bgcn").save(tmp_path / "built in")
    with pytest.raises(ValueError, match=r"GraphSAGE.*load_model\(path, backbone=make\)"):
        gq.load_model(tmp_path / "own")
    with pytest.raises(ValueError, match=r"builds another module.*Missing key"):
        gq.load_model(tmp_path / "own", backbone=Plain)
    with pytest.warns(UserWarning, match=r"module.dropout.p is 0.1, not 0.3"):
        gq.load_model(tmp_path / "own", backbone=partial(sage, dropout=0.1))
    with pytest.raises(ValueError, match="without backbone="):
        gq.load_model(tmp_path / "built in", backbone=sage)


def untied(inputs, outputs):
    module = Plain(inputs, outputs)
    module.sent.weight = torch.nn.Parameter(module.own.weight.detach().clone())
    return module


@pytest.mark.parametrize(
    ("fitted", "loaded", "message"),
    [
        (untied, Plain, "tying of weights is own.weight = sent.weight, not none"),
        (partial(Plain, ending=torch.tanh), partial(Plain, ending=torch.sin), "ending is sin, not tanh"),
        (partial(Plain, ending=lambda out: out), partial(Plain, ending=lambda out: -out), "other answers"),
    ],
)
def test_a_module_of_the_same_shapes_is_told_apart(fitted, loaded, message, data, tmp_path):
    fit(data, fitted, "gcn").save(tmp_path)
    with pytest.warns(UserWarning, match=message):
        gq.load_model(tmp_path, backbone=loaded)


def test_a_wrapped_modules_buffers_are_saved_and_its_other_tensors_missed(data, tmp_path):
    module = Plain(12, 3)
    with pytest.warns(UserWarning, match="no calibration nodes"):
        gq.wrap(module, data, seed=0).save(tmp_path)
    with pytest.warns(UserWarning, match="other answers"):  # for its `order`
        loaded = gq.load_model(tmp_path, backbone=Plain).backbone.module
    assert torch.equal(loaded.gain, module.gain) and loaded.state_dict().keys() == module.state_dict().keys()


def test_a_frozen_batch_norm_keeps_its_statistics(data):
    def make(inputs, outputs):
        module = sage(inputs, outputs)
        module.norms[0].requires_grad_(False).eval().module.running_mean.fill_(-5)
        return module

    assert (fit(data, make).backbone.module.norms[0].module.running_mean == -5).all()


def test_the_command_line_says_to_load_it_in_python(graphuq):
    nodes, edges = generate()
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    fit(gq.read_graph(nodes, edges), sage, "gcn").save("model")
    assert "load it in Python" in graphuq(f"predict model {FILES} -o out.csv").status


@pytest.mark.parametrize("other", [Plain, partial(sage, dropout=0.1), partial(sage, aggr="max")])
def test_another_modules_checkpoint_is_refused(other, data, tmp_path):
    fit(data, sage, "s-bgcn", checkpoint=tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="the checkpoint is of another fit"):
        fit(data, other, "s-bgcn", checkpoint=tmp_path / "checkpoint")


@pytest.mark.slow
def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example"])
    shown = runpy.run_path(Path(__file__).parents[2] / "examples" / "sbgnn_on_graphsage.py")
    right, dissonance = shown["right"], shown["dissonance"]
    assert right.float().mean() >= 0.7 and dissonance[right].mean() < dissonance[~right].mean()
    assert_same_model(shown["loaded"], shown["model"])
