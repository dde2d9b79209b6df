"""`wrap`, on modules that were trained here on generated graphs."""

import dataclasses
import pickle
import warnings
from functools import partial

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GCN

import graphuq as gq

from ..ops.generated import communities
from .modules import Plain, sage, trained

pytestmark = pytest.mark.filterwarnings("ignore:the data has no calibration nodes")


@pytest.fixture(scope="module")
def data():
    return communities(nodes=240)


@pytest.fixture(scope="module")
def module(data):
    torch.manual_seed(0)
    return trained(sage(12, 3), data, epochs=20)


def own_output(module, data):
    with torch.no_grad():
        return module.eval()(data.x.to_dense(), data.graph.edge_index)


def as_pyg(data, *masks):
    return Data(
        data.x.to_dense(), data.graph.edge_index, y=data.y, **{name: getattr(data, name) for name in masks}
    )


def test_dropout_that_ignores_the_mode_is_warned_of(data):
    class Careless(Plain):
        def forward(self, x, edge_index):
            return super().forward(torch.nn.functional.dropout(x), edge_index)

    with pytest.warns(match="draws even in eval mode"):
        gq.wrap(Careless(12, 3), data, seed=0)


@pytest.mark.parametrize("training", [True, False])
def test_it_predicts_what_the_module_does_and_leaves_it_alone(module, data, training):
    expected, state = own_output(module, data).softmax(1), torch.get_rng_state()
    before = {name: value.clone() for name, value in module.train(training).state_dict().items()}
    model = gq.wrap(module, data, seed=0)
    result, sampled = model.predict(data, seed=0), model.predict(data, samples=5, seed=0)
    assert_close(result.probs, expected)
    assert result.epistemic is None and sampled.epistemic.mean() > 1e-4
    assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert {part.training for part in module.modules()} == {training} and torch.equal(
        torch.get_rng_state(), state
    )


def test_training_the_module_further_does_not_reach_the_model(data):
    module = sage(12, 3).requires_grad_(False)
    model = gq.wrap(module, data)
    before = model.predict(data).probs
    module.convs[0].lin_l.weight.zero_()
    assert torch.equal(model.predict(data).probs, before)


@pytest.mark.parametrize(
    ("output", "ending"),
    [
        ("log_probs", lambda out: out.log_softmax(1)),
        ("probs", lambda out: out.softmax(1)),
        ("evidence", None),
    ],
)
def test_kinds_of_output(output, ending, data):
    module = Plain(12, 3)
    logits, module.ending = own_output(module, data), ending
    result = gq.wrap(module, data, output).predict(data)
    alpha = logits.exp() + (output == "evidence")
    assert_close(result.probs, alpha / alpha.sum(1, keepdim=True))
    assert (result.vacuity is not None) == (output == "evidence")


def test_sets_cover_and_the_scores_find_errors_and_an_unseen_class():
    whole = gq.synthetic_graph(1500, 6000, 16, 4)
    data = gq.data.leave_out(whole, [3])
    result = gq.wrap(trained(sage(16, 4), data, epochs=30), data, seed=0).predict(data, seed=0)
    test, known = data.test_mask, data.test_mask & (data.y < 3)
    assert result.prediction_set[known, data.y[known]].float().mean() == pytest.approx(0.9, abs=0.07)
    assert roc_auc_score((result.label != data.y)[known], result.error_score[known]) > 0.75
    assert roc_auc_score(data.y[test] == 3, result.ood_score[test]) > 0.8


@pytest.mark.parametrize("form", [lambda data: data, lambda data: as_pyg(data, "train_mask", "val_mask")])
def test_without_calibration_nodes_it_takes_validation_nodes_and_says_so(module, data, form):
    with pytest.warns(UserWarning, match="39 of its 80 validation nodes calibrate") as shown:
        model = gq.wrap(module, form(data), seed=0)
    assert shown[0].filename == __file__ and data.val_mask[model.calibration.nodes].all()
    assert not set(model.calibration.nodes) & set(model.fitted_on)


def test_calibration_nodes_that_are_given_serve_and_test_labels_do_not_count(module, data):
    calibrating = data.test_mask & (torch.arange(240) % 2 == 0)
    given = dataclasses.replace(data, test_mask=data.test_mask & ~calibrating, calibration_mask=calibrating)
    relabelled = dataclasses.replace(given, y=torch.where(given.test_mask, 0, data.y))
    with warnings.catch_warnings(action="error", category=UserWarning):
        one, other = (gq.wrap(module, form, seed=0) for form in (given, relabelled))
    assert (
        one.calibration == other.calibration and one.calibration.nodes == calibrating.nonzero()[:, 0].tolist()
    )
    assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_it_is_saved_pickled_and_reported_on(module, data, tmp_path):
    model = gq.wrap(module, data, seed=0)
    model.save(tmp_path / "model")
    for copy in (gq.load_model(tmp_path / "model", backbone=sage), pickle.loads(pickle.dumps(model))):
        assert copy.predict(data, seed=0).to_frame().equals(model.predict(data, seed=0).to_frame())
    gq.write_report(model, data, tmp_path / "page.html")
    assert "a wrapped network, fitted to 121 labels" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_what_a_module_kept_from_training_does_not_answer_for_another_graph(data):
    module = trained(GCN(12, 8, 2, 3, cached=True), data, epochs=1)
    module.last_output = module(data.x.to_dense(), data.graph.edge_index)
    fresh, other = GCN(12, 8, 2, 3), communities(nodes=60)
    fresh.load_state_dict(module.state_dict())
    with pytest.warns(UserWarning, match="calibration no longer applies"):
        assert_close(gq.wrap(module, data).predict(other).probs, own_output(fresh, other).softmax(1))


def test_what_would_mislead_is_warned_of(data):
    with pytest.warns(UserWarning, match='pass output="probs"'):
        gq.wrap(Plain(12, 3, lambda out: out.softmax(1)), data)
    with pytest.warns(UserWarning, match="nothing in your module is random"):
        gq.wrap(sage(12, 3, dropout=0.0), data).predict(data, samples=3)


@pytest.mark.parametrize(
    ("make", "form", "output", "error", "message"),
    [
        (lambda: sage, None, "logits", TypeError, "takes a torch module, not a function"),
        (partial(sage, 12, 3), None, "values", ValueError, "output must be one of"),
        (partial(sage, 12, 3), None, "probs", ValueError, "sum to 1"),
        (partial(sage, 12, 2), None, "logits", ValueError, "2 outputs, but a training node has the class 2"),
        (partial(sage, 12, 1), None, "logits", ValueError, "one logit z per node"),
        (partial(sage, 12, 3), as_pyg, "logits", ValueError, "which nodes the module was trained on"),
        (partial(sage, 12, 3), lambda data: as_pyg(data, "train_mask"), "logits", ValueError, "a val_mask"),
        (partial(Plain, 12, 3, lambda out: out * torch.nan), None, "logits", ValueError, "NaN"),
    ],
)
def test_mistakes_are_named(make, form, output, error, message, data):
    with pytest.raises(error, match=message):
        gq.wrap(make(), form(data) if form else data, output)
