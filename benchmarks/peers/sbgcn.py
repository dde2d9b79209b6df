"""Training and sampling `s-bgcn-t-k`, over any peer's network."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm  # type: ignore[import-untyped]

import graphuq as gq
from graphuq.calibration import fit_temperature
from graphuq.recipe import Recipe

from . import formulas, pyg, tuned
from .engines import Engine

Layers = list[dict[str, Tensor]]  # each layer's `state_dict`

_CHUNK = {"cpu": 20, "cuda": 125}  # samples that tuned torch takes together
_CALIBRATION_SAMPLES = 32


class Peer(ABC):
    """A dataset in the form that suits a peer, and what the peer does with it."""

    fused: bool | None = None
    chunk = 1

    def __init__(self, data: gq.Dataset, recipe: Recipe):
        assert recipe.features in ("row", "raw") and recipe.layers == 2 and recipe.sigma == 1
        self.data, self.recipe = data, recipe
        self.nodes, self.val_nodes = data.train_mask.nonzero()[:, 0], data.val_mask.nonzero()[:, 0]
        self.labels, self.val_labels = data.y[self.nodes], data.y[self.val_nodes]

    @abstractmethod
    def network(self, layers: Layers) -> torch.nn.Module: ...

    @abstractmethod
    def propagate(self, x: Tensor) -> Tensor:
        """A sum over each node's neighbours and itself."""

    def sample(self, network: Any, count: int) -> Tensor:
        return network().unsqueeze(1)

    def finish(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def optimiser(self, network: torch.nn.Module) -> torch.optim.Optimizer:
        weights = [weight for weight in network.parameters() if weight.dim() > 1]
        decayed = weights[:1] if self.recipe.decay_layers == "first" else weights
        others = [weight for weight in network.parameters() if not any(weight is one for one in decayed)]
        groups: Any = [{"params": decayed, "weight_decay": self.recipe.weight_decay}, {"params": others}]
        return torch.optim.Adam(groups, lr=self.recipe.lr, fused=self.fused)

    def student_loss(
        self, network: torch.nn.Module, prior: Tensor, soft_targets: Tensor
    ) -> Callable[[int], Tensor]:
        """By epoch."""
        recipe, criterion = self.recipe, formulas.SubjectiveLoss(self.nodes, self.labels, prior, soft_targets)
        loss = self.finish(lambda teacher_weight: criterion(network(), recipe.prior_weight, teacher_weight))
        # A tensor, since each new float would be compiled anew.
        return lambda epoch: loss(torch.tensor(recipe.teacher_weight * min(1, epoch / recipe.teacher_ramp)))

    def predictor(self, network: torch.nn.Module) -> Callable[[int], dict[str, Tensor]]:
        """Every measure, of a given number of samples."""
        measure = self.finish(lambda count: formulas.summed_measures(self.sample(network, count)))
        return torch.no_grad()(
            lambda samples: formulas.uncertainty(map(measure, self._chunks(samples)), samples)
        )

    def fit_and_predict(self, first_teacher: Layers, first_student: Layers) -> dict[str, Tensor]:
        """For exactly the recipe's epochs, whatever its patience."""
        recipe, teacher, student = self.recipe, self.network(first_teacher), self.network(first_student)

        def teacher_loss(epoch: int) -> Tensor:
            return torch.nn.functional.cross_entropy(teacher().index_select(0, self.nodes), self.labels)

        self._train(teacher, teacher_loss, recipe.teacher_epochs, lambda logits: logits)
        soft_targets = _without_dropout(teacher).log_softmax(1)
        prior = formulas.gkde_prior(
            self.propagate, self.nodes, self.labels, (len(soft_targets), soft_targets.shape[1])
        )
        loss = self.student_loss(student, prior, soft_targets)
        self._train(student, loss, recipe.epochs, torch.nn.functional.softplus)
        temperature = self._temperature(student)
        measures = self.predictor(student)(recipe.samples)
        return measures | {"calibrated_probs": (measures["probs"].log() / temperature).softmax(1)}

    def _chunks(self, samples: int) -> Iterator[int]:
        return (min(self.chunk, samples - first) for first in range(0, samples, self.chunk))

    def _train(
        self,
        network: torch.nn.Module,
        loss: Callable[[int], Tensor],
        epochs: int,
        as_logits: Callable[[Tensor], Tensor],
    ) -> None:
        """Ends with the weights that validated best, where the recipe validates."""
        optimiser, best, chosen = self.optimiser(network), (-1.0, 0.0), network.state_dict()
        for epoch in range(1, epochs + 1):
            optimiser.zero_grad()
            loss(epoch).backward()
            optimiser.step()
            if self.recipe.select != "last" and (epoch % self.recipe.validate_every == 0 or epoch == epochs):
                logits = as_logits(_without_dropout(network)[self.val_nodes])
                accuracy = (logits.argmax(1) == self.val_labels).float().mean().item()
                merit = accuracy, -torch.nn.functional.cross_entropy(logits, self.val_labels).item()
                if merit > best:
                    best, chosen = merit, copy.deepcopy(network.state_dict())
        network.load_state_dict(chosen)

    @torch.no_grad()
    def _temperature(self, network: torch.nn.Module) -> float:
        counts = self._chunks(min(self.recipe.samples, _CALIBRATION_SAMPLES))
        alpha = torch.cat([self.sample(network, count)[self.val_nodes] for count in counts], 1).exp() + 1
        return fit_temperature((alpha / alpha.sum(2, keepdim=True)).mean(1).log(), self.val_labels)


@torch.no_grad()
def _without_dropout(network: torch.nn.Module) -> Tensor:
    out = network.eval()()
    network.train()
    return out


class Pyg(Peer):
    def __init__(self, data: gq.Dataset, recipe: Recipe):
        super().__init__(data, recipe)
        self.x, self.edge_index = data.x.to_dense(), data.graph.edge_index
        if recipe.features == "row":
            self.x = torch.nn.functional.normalize(self.x, p=1)

    def network(self, layers: Layers) -> torch.nn.Module:
        return pyg.Gcn(self.x, self.edge_index, layers, self.recipe.dropout)

    def propagate(self, x: Tensor) -> Tensor:
        return x + pyg.weighted_sum(x, self.edge_index)


class Tuned(Peer):
    fused = True

    def __init__(self, data: gq.Dataset, recipe: Recipe, engine: Engine):
        super().__init__(data, recipe)
        self.engine, self.chunk, nodes = engine, _CHUNK[data.x.device.type], data.graph.num_nodes
        edge_index, weight = gcn_norm(data.graph.edge_index, num_nodes=nodes)
        order = (edge_index[1] * nodes + edge_index[0]).argsort()
        self.graph = tuned.adjacency(edge_index[:, order], weight[order], nodes, engine)
        x = data.x.to_sparse_coo()
        if recipe.features == "row":
            rows, values = x.indices()[0], x.values()
            values = values / values.new_zeros(nodes).index_add_(0, rows, values)[rows]
            x = torch.sparse_coo_tensor(x.indices(), values, x.shape, is_coalesced=True)
        self.features = tuned.sparse_features(x, engine, recipe.dropout)

    def network(self, layers: Layers) -> torch.nn.Module:
        return tuned.Gcn(self.features, self.graph, layers, self.recipe.dropout)

    def propagate(self, x: Tensor) -> Tensor:
        return self.graph.dropped(x)

    def sample(self, network: Any, count: int) -> Tensor:
        return network.sample(count)

    def finish(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.engine.finish(function)
