"""The named recipes: rows over a few parts, and the papers' settings for the datasets they used.

A family gives its settings for a dataset's name, knowing what the row and the caller ask for.
"""

from collections.abc import Mapping
from typing import Any

from ..backbones import BACKBONES, Backbone
from ..methods import method_of
from ..recipe import UNTIL_IT_STOPS, Recipe, checked_setting

Settings = dict[str, Any]

_CITATION = ("cora", "citeseer", "pubmed")
_AMAZON = ("amazon-computers", "amazon-photo")

# "Uncertainty-Aware Prediction for Graph Neural Networks"
_SAMPLED: Settings = {"monte_carlo": True}
_DIRICHLET: Settings = {"head": "dirichlet"}
_TAUGHT: Settings = _DIRICHLET | _SAMPLED | {"teacher": "pretrained"}
_WITH_PRIOR: Settings = _TAUGHT | {"prior_weight": 0.001}

_EARLY_STOPPING: Settings = {"select": "accuracy", "epochs": UNTIL_IT_STOPS, "teacher_epochs": UNTIL_IT_STOPS}
_WIDE: Settings = _EARLY_STOPPING | {"hidden": 64, "samples": 100, "decay_layers": "all"}
_TABLE_6: dict[str | None, Settings] = {
    "coauthor-physics": _WIDE | {"dropout": 0.1, "weight_decay": 1e-3, "features": "raw"},
    # Hundreds of raw words per node would saturate attention, and let Adam's first steps take a class's
    # evidence so near 0 that no gradient brings it back.
    **dict.fromkeys(_AMAZON, _WIDE | {"dropout": 0.2, "weight_decay": 1e-4, "features": "tf-idf"}),
}
_TABLE_7: Settings = _WIDE | {"backbone": "gat", "dropout": 0.6, "teacher_ramp": 50}
_GAT_ON_PUBMED: Settings = {"weight_decay": 1e-3, "output_heads": 8}  # as in "Graph Attention Networks"
_ANY_GRAPH: Settings = _WIDE | {"epochs": 1000, "teacher_epochs": 1000, "weight_decay": 1e-4}
# On many faint features, sharp attention fits the noise before the neighbours' mean shows the class.
_ANY_GRAPH |= {"attention_temperature": 8.0}


def _gcn(dataset: str | None, asked: Settings) -> Settings:
    if dataset not in _CITATION:
        return _TABLE_6.get(dataset, _ANY_GRAPH)
    # A strong prior asks for a level of evidence, which a bias can carry. Under a weak one it only drifts.
    # Pubmed's labels are so few that its prior asks for none almost anywhere.
    has_level = asked.get("prior_weight", 0) >= 0.01 and dataset != "pubmed"
    return {"features": "row", "bias": False, "output_bias": has_level}


def _gat(dataset: str | None, asked: Settings) -> Settings:
    if dataset in _CITATION:
        return _TABLE_7 | {"features": "row"} | (_GAT_ON_PUBMED if dataset == "pubmed" else {})
    return _TABLE_7 | _gcn(dataset, asked)


def _layers(asked: Settings) -> int:
    return asked.get("layers", 2)


# "Bayesian Graph Neural Networks with Adaptive Connection Sampling"
def _gdc(dataset: str | None, asked: Settings) -> Settings:
    return {
        "backbone": "gdc",
        "hidden": 128 if _layers(asked) <= 4 else 64,
        "init": "glorot" if _layers(asked) <= 4 else "identity",
        "dropout": 0.0,
        "normalize": "row",
        "weight_decay": 0.0,
        "l2": 5e-3 if _layers(asked) <= 4 else 5e-4,  # more would erase a deep network before it learns
        "lr": 0.005,
        "averaging": 0.98 if _layers(asked) > 2 else 0.0,
        "epochs": 2000,
        "teacher_epochs": 2000,
        "select": "accuracy",
        "monte_carlo": True,
        "samples": 100,
    }


# Where validation accuracy asked for changes to the authors' settings; docs/reproduction.md says why.
_LEARNT: Settings = {"learn": "beta-bernoulli", "drop": 0.2, "dropout": 0.5}
_LEARNT_SHALLOW: dict[str | None, Settings] = {"citeseer": {"l2": 0.03, "bias": False}}
_LEARNT_MIDDLING: dict[str | None, Settings] = {
    "cora": {"dropout": 0.8, "sample_dropout": False, "lr": 0.02, "l2": 0.002, "normalize": "sym"},
    "citeseer": _LEARNT_SHALLOW["citeseer"] | {"init": "identity"},
}
_LEARNT_DEEP: Settings = {"renormalize": True, "dropout": 0.2}


def _learnt_gdc(dataset: str | None, asked: Settings) -> Settings:
    settings = _gdc(dataset, asked) | _LEARNT
    if _layers(asked) <= 2:
        return settings | _LEARNT_SHALLOW.get(dataset, {})
    deeper = _LEARNT_MIDDLING.get(dataset, {}) if _layers(asked) <= 4 else _LEARNT_DEEP
    return settings | {"kl_weight": 0.01} | deeper


_DROPOUT: Settings = {"dropout": 0.5}
_DROP_EDGE: Settings = {"drop": 0.5, "share": "pair", "renormalize": True}
_BLOCKS: Settings = {"blocks": 2}
_ARM: Settings = {"estimator": "arm", "kl_weight": 1e-4}


def _gcnii(dataset: str | None, asked: Settings) -> Settings:
    """Those of "Simple and Deep Graph Convolutional Networks" for Cora, on every graph."""
    network = {"backbone": "gcnii-gdc", "layers": 32, "hidden": 64, "dropout": 0.6}
    training = {"decay_layers": "all", "select": "loss", "epochs": 1500, "teacher_epochs": 1500}
    # The Bayes risk pulls far less than cross-entropy does, and the published decay would erase the network.
    decay = {"l2": 1e-3, "weight_decay": 1e-4} if asked.get("head") == "dirichlet" else {"l2": 5e-3}
    return (
        network | training | decay | _SAMPLED | {"samples": 100, "sample_dropout": False, "kl_weight": 0.001}
    )


def _blend(dataset: str | None, asked: Settings) -> Settings:
    """The same for every graph."""
    return {"backbone": "blend", "hidden": 32, "dropout": 0.3, "lr": 0.02, "epochs": 150, "patience": 40}


def _auto(dataset: str | None, asked: Settings) -> Settings:
    return _blend(dataset, asked) | {"backbone": "mixture"}


def _gpn(dataset: str | None, asked: Settings) -> Settings:
    """The authors', for every graph, and a teacher."""
    network = {"backbone": "gpn", "hidden": 64, "weight_decay": 1e-3}
    network |= {"teacher": "pretrained", "teacher_epochs": 1000}
    return network | {"select": "loss", "epochs": UNTIL_IT_STOPS, "patience": 50, "validate_every": 1}


# For one backbone's troubles, so another does not miss them.
_REMEDIES = {"init", "attention_temperature", "output_heads"}

_EXPERTS: Settings = _DIRICHLET | _SAMPLED | {"select": "loss", "samples": 32}

DEFAULT = "auto"
RECIPES = {
    DEFAULT: (_auto, _EXPERTS),
    "blend": (_blend, _EXPERTS),
    "gcn": (_gcn, {}),
    "gcn-drop": (_gcn, _SAMPLED),
    "s-gcn": (_gcn, _DIRICHLET),
    "s-bgcn": (_gcn, _DIRICHLET | _SAMPLED),
    "s-bgcn-t": (_gcn, _TAUGHT),
    "s-bgcn-t-k": (_gcn, _WITH_PRIOR),
    "gat": (_gat, {}),
    "gat-drop": (_gat, _SAMPLED),
    "s-gat": (_gat, _DIRICHLET),
    "s-bgat": (_gat, _DIRICHLET | _SAMPLED),
    "s-bgat-t": (_gat, _TAUGHT),
    "s-bgat-t-k": (_gat, _WITH_PRIOR),
    "gcn-do": (_gdc, _DROPOUT),
    "gcn-de": (_gdc, _DROP_EDGE),
    "gcn-do-de": (_gdc, _DROPOUT | _DROP_EDGE),
    "gcn-ns": (_gdc, {"drop": 0.5, "share": "source", "rescale": True}),
    "gcn-gdc": (_gdc, _BLOCKS | {"drop": 0.5, "rescale": True}),
    "gcn-bbde": (_learnt_gdc, {}),
    "gcn-bbgdc": (_learnt_gdc, _BLOCKS),
    "gcn-bde-arm": (_learnt_gdc, _ARM | {"learn": "bernoulli"}),
    "gcn-bbde-arm": (_learnt_gdc, _ARM),
    "gcn-bbgdc-arm": (_learnt_gdc, _BLOCKS | _ARM),
    "s-bgdc-t-k": (_learnt_gdc, _BLOCKS | _WITH_PRIOR),
    "gcnii-gdc": (_gcnii, _BLOCKS | {"learn": "beta-bernoulli", "drop": 0.1}),
    "gpn": (_gpn, _DIRICHLET),
}


def find_recipe(
    name: str, dataset: str | None, overrides: Mapping[str, Any], in_family: Settings | None = None
) -> Recipe:
    """The family's settings for the dataset, then a chosen backbone's, then the row's, then the caller's.

    `in_family` replaces some of the first.
    """
    if name not in RECIPES:
        raise ValueError(f"there is no model {name!r}; the models are {', '.join(RECIPES)}")
    family, row = RECIPES[name]
    asked = row | {name: checked_setting(name, value) for name, value in overrides.items()}
    usual = family(dataset, asked) | (in_family or {})
    chosen = BACKBONES.get(asked.get("backbone", ""), Backbone)
    settings = usual | dict(chosen.defaults) | asked
    read: frozenset[str] = getattr(BACKBONES.get(settings.get("backbone", "gcn")), "settings", frozenset())
    unread = _REMEDIES - read - asked.keys()
    recipe = Recipe(**{key: value for key, value in settings.items() if key not in unread})
    method = method_of(recipe)
    if recipe.fanout is not None:
        method.per_hop(recipe.fanout)
    for setting in overrides:  # one that the backbone would ignore is more likely a mistake than a wish
        turns_off = setting == "learn" and recipe.learn == "none" != (usual | row).get(setting, "none")
        if setting not in method.settings and not turns_off:
            raise ValueError(f"the setting {setting!r} does not apply to a {recipe.backbone} backbone")
    return recipe
