"""What a call asks for that has no effect, given all else that it asks for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..backbones import BACKBONES
from ..data import Dataset
from ..data.ignored import warn_ignored
from ..graph.shards import share_of
from ..methods import Method, method_of
from ..recipe import EVERY_NEIGHBOUR, Recipe
from .catalogue import DEFAULT, find_recipe

_DEFAULT_COVERAGE = 0.9


class Rule(NamedTuple):
    names: str  # of the settings that have no effect where it holds
    holds: Callable[[Recipe, Method], bool]
    reason: str


# A setting gets the reason of the first rule that names it and holds.
RULES = (
    Rule(
        "hidden heads blocks decay_layers residual norm", lambda r, m: not m.has_hidden, "there is one layer"
    ),
    Rule("track_variation", lambda r, m: not m.has_hidden and r.track_variation, "there is one layer"),
    Rule("init", lambda r, m: r.layers <= 2, "no layer lies between two hidden ones"),
    Rule("output_bias", lambda r, m: r.bias and not r.output_bias, "bias=True gives every layer a bias"),
    Rule(
        "blocks out_blocks share renormalize keep_self_loops rescale",
        lambda r, m: r.drop == 0 and r.learn == "none",
        "no edge is dropped (drop=0)",
    ),
    Rule("keep_self_loops", lambda r, m: r.renormalize and not r.keep_self_loops, "renormalize keeps them"),
    Rule(
        "estimator temperature rate_prior kl_weight kl_ramp l2_weighting",
        lambda r, m: r.learn == "none" and "learn" in m.settings,
        "no drop rate is learnt (learn='none')",
    ),
    Rule("temperature", lambda r, m: r.estimator == "arm", "ARM draws hard masks"),
    Rule("rate_prior kl_ramp", lambda r, m: r.kl_weight == 0, "kl_weight is 0"),
    Rule("l2_weighting", lambda r, m: r.l2 == 0, "l2 is 0"),
    Rule("decay_layers", lambda r, m: r.weight_decay == 0, "weight_decay is 0"),
    Rule(
        "teacher_weight teacher_ramp teacher_epochs", lambda r, m: r.teacher == "none", "there is no teacher"
    ),
    Rule(
        "teacher teacher_ramp teacher_epochs",
        lambda r, m: r.teacher != "none" and r.teacher_weight == 0,
        "teacher_weight is 0",
    ),
    Rule(
        "teacher_epochs", lambda r, m: r.teacher == "joint", "a joint teacher trains as long as its student"
    ),
    Rule("sigma", lambda r, m: r.prior_weight == 0, "there is no prior (prior_weight=0)"),
    Rule(
        "patience",
        lambda r, m: not m.stops_early,
        "the last epoch is kept (select='last')",
    ),
    Rule(
        "sample_dropout sampling_attention_dropout",
        lambda r, m: not m.samples,
        "the model does not sample (monte_carlo=False)",
    ),
    Rule("samples", lambda r, m: not m.samples and "fanout" not in m.settings, "the model makes one pass"),
    Rule(
        "samples",
        lambda r, m: not m.samples,
        "the model does not sample (monte_carlo=False) unless it predicts with a fanout",
    ),
    Rule("sample_dropout", lambda r, m: r.dropout == 0, "dropout is 0"),
    Rule(
        "monte_carlo samples",
        lambda r, m: m.samples and not m.is_random,
        "nothing is dropped at prediction, so all samples are alike",
    ),
)
WITHOUT_VALIDATION = (
    Rule("select patience", lambda r, m: m.stops_early and not m.cross_validates, "no node validates"),
)


def ignored_settings(recipe: Recipe, names: Iterable[str], validated: bool = True) -> dict[str, str]:
    """Those of the names that have no effect in this recipe, each with the reason."""
    method = method_of(recipe)
    rules = [rule for rule in RULES + (() if validated else WITHOUT_VALIDATION) if rule.holds(recipe, method)]
    return {name: rule.reason for name in names for rule in reversed(rules) if name in rule.names.split()}


def heeded_settings(model: str, dataset: str | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """For code that gives many models the same settings: those that count for this one."""
    ignored = ignored_settings(find_recipe(model, dataset, settings), settings)
    return {name: value for name, value in settings.items() if name not in ignored}


def ignored_in_fitting(model: str, settings: Mapping[str, Any], data: Dataset) -> dict[str, str]:
    recipe = find_recipe(model, data.name, settings)
    own = ignored_settings(recipe, settings, share_of(data.graph).count(int(data.val_mask.any())) > 0)
    return _lost_with_the_backbone(model, recipe) | own | _ignored_weights(recipe, data)


def warn_in_fitting(model: str, settings: Mapping[str, Any], data: Dataset, seconds_unused: bool) -> None:
    timer = {"checkpoint_seconds": "there is no checkpoint"} if seconds_unused else {}
    warn_ignored("", ignored_in_fitting(model, settings, data) | timer)


def warn_of_weights(recipe: Recipe, data: Dataset) -> None:
    warn_ignored("", _ignored_weights(recipe, data))


def warn_in_predicting(
    recipe: Recipe,
    data: Dataset,
    samples: int,
    hops: Sequence[int] | None,
    coverage: float,
    calibration_scores: Sequence[float] | None,
) -> None:
    reasons = _ignored_weights(recipe, data)
    if samples not in (1, recipe.samples) and set(hops or ()) <= {EVERY_NEIGHBOUR}:
        reasons |= ignored_settings(recipe, ["samples"])
    if coverage != _DEFAULT_COVERAGE and calibration_scores is None:
        reasons["coverage"] = "the model was fitted without calibration nodes, and gives no sets"
    warn_ignored("", reasons)


def _lost_with_the_backbone(model: str, recipe: Recipe) -> dict[str, str]:
    """What a named recipe sets for its own backbone, where the caller has chosen another."""
    named = find_recipe(model, None, {})
    if recipe.backbone == named.backbone:
        return {}
    method = method_of(recipe)
    foreign = vars(recipe).keys() - method.settings - method.tolerated
    reason = f"a {recipe.backbone} backbone lacks these settings of {model}"
    plain = vars(Recipe())
    lost = {name: reason for name, value in vars(recipe).items() if name in foreign and value != plain[name]}
    if model != DEFAULT and named.backbone not in BACKBONES:
        lost[model] = f"a {recipe.backbone} backbone replaces the network that makes that model what it is"
    return lost


def _ignored_weights(recipe: Recipe, data: Dataset) -> dict[str, str]:
    adjacency, reason = data.graph.adjacency, method_of(recipe).ignores_weights
    weight = adjacency.weight(adjacency.dtype) if reason else None
    if weight is None or len(weight) == 0 or weight.min() == weight.max() == 1:
        return {}
    return {"edge_weight": reason}
