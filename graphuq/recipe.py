"""`Recipe`: every setting of a model and of its training."""

from __future__ import annotations

import dataclasses
import difflib
import math
import numbers
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .core.checks import check_choice, check_count, check_probability

UNTIL_IT_STOPS = 100_000  # as `epochs`, leaves the length to early stopping
EVERY_NEIGHBOUR = -1  # as a fanout

Fanout = int | tuple[int, ...]


@dataclass(frozen=True)
class Recipe:
    """docs/models.md describes each setting. Their names and defaults are part of the stored formats."""

    # The network
    backbone: str = "gcn"  # a row of BACKBONES, or a method that has a network of its own
    head: str = "softmax"  # a row of HEADS
    layers: int = 2
    hidden: int = 16
    bias: bool = True
    output_bias: bool = False
    dropout: float = 0.5
    features: Literal["auto", "raw", "row", "standard", "tf-idf"] = "auto"
    # Its attention
    heads: int = 8
    attention_dropout: float = 0.6
    sampling_attention_dropout: float = 0.4
    # Its edge masks
    drop: float = 0.0
    learn: Literal["none", "bernoulli", "beta-bernoulli"] = "none"
    estimator: Literal["concrete", "arm"] = "concrete"
    blocks: int = 1
    out_blocks: int = 1
    share: Literal["edge", "pair", "source"] = "edge"
    normalize: Literal["sym", "row"] = "sym"
    renormalize: bool = False
    keep_self_loops: bool = False
    rescale: bool = False
    temperature: float = 0.67
    rate_prior: float = 0.8
    # The loss
    weight_decay: float = 5e-4
    decay_layers: Literal["first", "all"] = "first"
    l2: float = 0.0
    l2_weighting: Literal["keep", "drop"] = "keep"
    kl_weight: float = 1.0
    kl_ramp: int = 20
    teacher: Literal["none", "pretrained", "joint"] = "none"
    teacher_weight: float = 1.0
    teacher_ramp: int = 200
    teacher_epochs: int = 200
    prior_weight: float = 0.0
    sigma: float = 1.0
    # Training
    lr: float = 0.01
    epochs: int = 200
    select: Literal["last", "loss", "accuracy"] = "last"
    patience: int = 100
    validate_every: int = 5
    averaging: float = 0.0
    track_variation: bool = False
    # Its mini-batches. Either brings the other's default, and with neither it takes the whole graph.
    batch_size: int | None = None
    fanout: Fanout | None = None
    # Prediction
    monte_carlo: bool = False
    samples: int = 500
    sample_dropout: bool = True
    # Later settings come last, and their defaults change nothing
    ensemble: int = 1
    hops: int = 10
    teleport: float = 0.1
    latent: int = 10
    flow_steps: int = 10
    entropy_weight: float = 1e-4
    residual: bool = False
    norm: Literal["none", "batch", "layer"] = "none"
    output: Literal["logits", "log_probs", "probs", "evidence"] = "logits"  # of a wrapped classifier
    init: Literal["glorot", "identity"] = "glorot"
    attention_temperature: float = 1.0
    output_heads: int = 1

    def __post_init__(self) -> None:
        for name in SETTING_TYPES:
            object.__setattr__(self, name, checked_setting(name, getattr(self, name)))
        for name in (
            "dropout",
            "attention_dropout",
            "sampling_attention_dropout",
            "drop",
            "averaging",
            "teleport",
        ):
            check_probability(name, getattr(self, name))
        for name, most in _MOST.items():
            check_count(name, getattr(self, name), most=most)
        for name in ("lr", "sigma", "attention_temperature"):
            if getattr(self, name) == 0:
                raise ValueError(f"{name} must be above 0")
        if self.estimator == "arm" and self.learn == "none":
            raise ValueError("estimator='arm' needs a learnt drop rate")
        if any(getattr(self, name) for name in BATCH_DEFAULTS):
            for name, default in BATCH_DEFAULTS.items():
                object.__setattr__(self, name, getattr(self, name) or default)

    @property
    def mc_dropout(self) -> bool:
        """Whether a prediction samples with feature dropout."""
        return self.monte_carlo and self.sample_dropout and self.dropout > 0

    def updated(self, settings: Mapping[str, Any]) -> Recipe:
        for name in settings:
            setting_type(name)
        return dataclasses.replace(self, **settings)


SETTING_TYPES: dict[str, Any] = typing.get_type_hints(Recipe)
BATCH_DEFAULTS = {"batch_size": 512, "fanout": 10}
_MOST = {"layers": 1000, "hops": 1000, "flow_steps": 1000, "ensemble": 100}
_MAY_BE_ZERO = ("kl_ramp", "teacher_ramp")


def names(settings: str) -> frozenset[str]:
    return frozenset(settings.split())


def setting_type(name: str) -> Any:
    if name not in SETTING_TYPES:
        close = difflib.get_close_matches(name, SETTING_TYPES, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(SETTING_TYPES)}"
        raise ValueError(f"there is no setting {name!r}; {hint}")
    return SETTING_TYPES[name]


def checked_setting(name: str, value: Any) -> Any:
    kind = setting_type(name)
    if name in BATCH_DEFAULTS and value is None:
        return None
    if name == "fanout":
        return _checked_fanout(value)
    if kind in (int, int | None):
        check_count(name, value, least=0 if name in _MAY_BE_ZERO else 1)
        return int(value)
    if kind is float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}")
        if not 0 <= float(value) < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, not {value}")
        return float(value)
    if kind is str:  # its table has the choices
        if not isinstance(value, str):
            raise ValueError(f"{name} must be a name, not {value!r}")
        return value
    check_choice(name, value, (True, False) if kind is bool else typing.get_args(kind))
    return bool(value) if kind is bool else value


def _checked_fanout(fanout: Any) -> Fanout:
    def checked(count: Any) -> int:
        if isinstance(count, numbers.Integral) and int(count) < 1 and count != EVERY_NEIGHBOUR:
            raise ValueError(f"fanout must be at least 1, or -1 for every neighbour, not {count}")
        check_count("fanout", count, least=EVERY_NEIGHBOUR)
        return int(count)

    if isinstance(fanout, (list, tuple)) and fanout:
        return tuple(map(checked, fanout))
    return checked(fanout)
