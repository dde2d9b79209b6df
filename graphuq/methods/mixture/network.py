"""The default recipe's network: the experts say which class, and the labelled nodes how much evidence.

A node's Dirichlet is α = 1 + E · q. q pools the experts' opinions, and E is about the number of labels
where the node is like the labelled ones, and falls exponentially as it is not.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from ...core.keys import Key
from ...core.resizing import register_resizable
from ...graph import Graph
from ...ops import Uncertainty, dirichlet_uncertainty
from ...ops.features import Features
from ...ops.samples import for_each_sample
from ...recipe import Recipe
from ..base import KnownLabels
from ..blend.detector import Detector
from ..blend.network import APPNPExpert, Expert, GCNExpert
from ..monte_carlo import sample_in_chunks
from .deep import DeepExpert
from .propagation import LabelPropagation
from .regression import Regression
from .table import LabelledContext, Table
from .trees import Trees
from .weights import opinion

_READ_THE_TABLE = {"deep", "trees", "regression"}
_LEAST_SPREAD = 0.25  # of unfamiliarity, each of which divides the evidence by e
_LEAST_EVIDENCE_PER_CLASS = 50  # of a familiar node: with few labels, the weights already hold the doubt
_NEIGHBOURS_SAY = 2.0
_MOST_DECAYS = 30.0  # past which vacuity is 1 in any case


class Mixed(Detector):
    """Saved models fix the names of the experts and their order."""

    weights: Tensor  # of each expert's opinion; 0 where it was not trained or did not help
    shares: Tensor  # the same, as users should read them
    offset: Tensor
    evidence: Tensor  # its logarithm at an unfamiliarity of 0, and the slope of that
    labels: Tensor  # the training labels, in the graph that it is to predict on
    out_of_fold: tuple[Tensor, Tensor] | None = None

    def __init__(self, recipe: Recipe, num_features: int, num_classes: int):
        super().__init__(recipe, num_features, num_classes)
        self.widest, self.table = max(recipe.hidden, 2 * num_classes), Table(num_features)
        self.experts: Any = torch.nn.ModuleDict(
            {
                "appnp": APPNPExpert(recipe, num_features, num_classes),
                "gcn": GCNExpert(recipe, num_features, num_classes),
                "deep": DeepExpert(recipe, num_features, num_classes),
                "trees": Trees(num_classes),
                "propagation": LabelPropagation(),
                "regression": Regression(self.table.unchosen, num_classes),
            }
        )
        self.register_buffer("weights", torch.zeros(len(self.experts)))
        self.register_buffer("shares", torch.zeros(len(self.experts)))
        self.register_buffer("offset", torch.zeros(num_classes))
        self.register_buffer("evidence", torch.zeros(2))
        register_resizable(self, labels=torch.zeros(0, dtype=torch.int16))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        """Some saved models have no regression."""
        regression, weights, shares = (
            prefix + name for name in ("experts.regression.weight", "weights", "shares")
        )
        if regression not in state and state.keys() >= {weights, shares}:
            state |= {name: torch.nn.functional.pad(state[name], (0, 1)) for name in (weights, shares)}
            state[regression] = state[weights].new_zeros(0, len(self.offset))
        super()._load_from_state_dict(state, prefix, *others)

    def used(self) -> dict[str, float]:
        return {
            name: weight for name, weight in zip(self.experts, self.weights.tolist(), strict=True) if weight
        }

    def labelled_context(self, x: Features, graph: Graph) -> LabelledContext:
        labels = self.labels.long()
        if len(labels) != graph.num_nodes:  # a model that was given only a state_dict cannot find its nodes
            labels = labels.new_full((graph.num_nodes,), -1)
        return LabelledContext(**vars(self.context(x, graph)), classes=len(self.offset), labels=labels)

    def adapted(self, x: Features, graph: Graph, known: KnownLabels) -> Self:
        own = super().adapted(x, graph, known)
        own.labels = known.training_labels.to(self.labels)
        return own

    def fit_evidence(self, x: Features, graph: Graph, is_labelled: Tensor, key: Key) -> None:
        """And the scales of the OOD signals, the last of which is an entropy that depends on the evidence."""
        context = self.context(x, graph)
        signals = self.novelty(context)
        self.signs.fit(torch.nn.functional.pad(signals, (0, 1)))
        unfamiliarity = self.unfamiliarity(context)
        # Few labels seem more familiar than their like, so the graph's own lower quantiles bound theirs.
        median, high = _quantiles(unfamiliarity[is_labelled], 0.5, 0.98)
        lowest, low = _quantiles(unfamiliarity, 0.05, 0.25)  # unseen classes may be half of the graph
        spread = torch.maximum((high - median) / 2, low - lowest).clamp(min=_LEAST_SPREAD)
        level = math.log(max(int(is_labelled.sum()), _LEAST_EVIDENCE_PER_CLASS * len(self.offset)))
        self.evidence.copy_(torch.stack([level + median.maximum(low) / spread, -1 / spread]))
        self.signs.fit(torch.cat([signals, self.measure(x, graph, key, 1).entropy.unsqueeze(1)], 1))

    def measure(self, x: Features, graph: Graph, key: Key, samples: int) -> Uncertainty:
        """Of the one Dirichlet without dropout. Samples under dropout only split its entropy in two."""
        context, (level, slope) = self.labelled_context(x, graph), self.evidence
        amount = (level + slope * self.unfamiliarity(context)).clamp(-_MOST_DECAYS, _MOST_DECAYS).unsqueeze(1)
        pooled = self._pooled(context)
        logits = pooled(None)
        # A node is right less often than it thinks where its neighbours are less sure than it is.
        confidence = logits.softmax(1).amax(1, keepdim=True)
        sharpness = (_NEIGHBOURS_SAY * context.homophily * (context.average(confidence) - confidence)).exp()
        exact = dirichlet_uncertainty((sharpness * logits).log_softmax(1).add_(amount))
        if samples == 1:
            return exact

        def log_evidence(chunk: Key) -> Tensor:
            drawn = for_each_sample(pooled(chunk), chunk.samples or 1)
            return (sharpness.unsqueeze(1) * drawn).log_softmax(2).add_(amount.unsqueeze(1))

        sampled = sample_in_chunks(log_evidence, key, samples, graph.num_nodes * self.widest)
        assert sampled.epistemic is not None
        epistemic = torch.minimum(sampled.epistemic, exact.entropy)
        return dataclasses.replace(exact, aleatoric=exact.entropy - epistemic, epistemic=epistemic)

    def embed(self, x: Features, graph: Graph) -> Tensor:
        """The experts' opinions side by side."""
        used, context = self._prepared(self.labelled_context(x, graph))
        return torch.cat([weight * opinion(self.experts[name](context)) for name, weight in used.items()], 1)

    def _prepared(self, context: LabelledContext) -> tuple[dict[str, float], LabelledContext]:
        used = self.used()
        table = self.table(context) if used.keys() & _READ_THE_TABLE else None
        return used, dataclasses.replace(context, table=table)

    def _pooled(self, context: LabelledContext) -> Callable[[Key | None], Tensor]:
        """The logits, as a function of the last layers' dropout. All before those is computed once."""
        (used, with_table), encoded = self._prepared(context), []
        fixed = self.offset.expand(len(context.labels), -1)
        for name, weight in used.items():
            if isinstance(expert := self.experts[name], Expert):
                encoded.append((weight, expert, expert.encode(with_table, None)))
            else:
                fixed = fixed + weight * opinion(expert(with_table))

        def pooled(key: Key | None) -> Tensor:
            logits = for_each_sample(fixed, key.samples if key else None)
            for index, (weight, expert, hidden) in enumerate(encoded):
                own = expert.logits(hidden, key.child(index)) if key else expert.last(hidden.relu())
                logits = logits.add(opinion(expert.decode(context, own, None)), alpha=weight)
            return logits

        return pooled


def _quantiles(values: Tensor, *shares: float) -> list[Tensor]:
    return [values.kthvalue(1 + int(share * len(values))).values for share in shares]
