"""The model of "Graph Posterior Network: Bayesian Predictive Uncertainty for Node Classification".

An MLP places each node by its features alone. A normalising flow for each class gives the density there,
which is the node's evidence for that class. Personalised PageRank then shares the evidence along the edges.
"""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss, softplus

from graphuq_kernels.spec import RELU, compute_dtype

from ..backbones.costs import Costs, Shape
from ..backbones.stack import Dense
from ..core.keys import Key
from ..core.ramps import Epoch
from ..core.rows import by_rows
from ..graph import Graph
from ..heads.dirichlet import Dirichlet
from ..nn import APPNP
from ..ops import Uncertainty, dirichlet_uncertainty
from ..ops.features import Features, dropout
from ..recipe import Recipe, names
from ..training.adam import Adam
from ..training.loop import History, Record, run_epochs, validation_record
from ..training.task import Task
from ..training.trainer import Trainer
from .base import COMMON_SETTINGS, TEACHING, TRAINING, Inputs, Method
from .standard import Standard

_WARM_UP = {"epochs": 5, "select": "last", "averaging": 0.0}  # in which only the flows learn
_TEACHER = {"backbone": "appnp", "weight_decay": 1e-4, "decay_layers": "all"}
_TEACHER_SCHEDULE = {"select": "accuracy", "validate_every": 5, "patience": 100, "averaging": 0.0}
_SHARPNESS = 2.0
_LOG_BUDGET = math.log(4 * math.pi) / 2  # for each latent dimension, since densities thin out with them
_LOG_EVIDENCE_LIMIT = 30.0


class RadialFlows(torch.nn.Module):
    """A density for each class: steps z + β (z − z₀) / (α + |z − z₀|) lead to a standard normal."""

    def __init__(self, steps: int, classes: int, width: int):
        super().__init__()
        self.centres = torch.nn.Parameter(torch.empty(steps, classes, width))
        self.shapes = torch.nn.Parameter(torch.empty(2, steps, classes))  # α and α + β, before a softplus
        for weight in self.parameters():
            torch.nn.init.uniform_(weight, -(width**-0.5), width**-0.5)

    def forward(self, z: Tensor) -> Tensor:
        """From [N, width] to log-densities [N, classes]."""
        width, z = z.shape[1], z.t().contiguous()  # with the nodes last, sums over the width are vectorised
        alphas, totals = softplus(self.shapes)[..., None, None]
        log_volume = z.new_zeros(())
        for centre, alpha, beta in zip(self.centres.unsqueeze(-1), alphas, totals - alphas, strict=True):
            offset = z - centre
            closeness = 1 / (alpha + (offset.square().sum(1, keepdim=True) + 1e-12).sqrt())
            across = beta * closeness  # the stretch across the radius. Along it, it is α · closeness of this
            log_volume = log_volume + (width - 1) * across.log1p() + (across * alpha * closeness).log1p()
            z = z.addcmul(offset, across)
        return (log_volume[:, 0] - (z.square().sum(1) + width * math.log(2 * math.pi)) / 2).t()


class PosteriorNetwork(torch.nn.Module):
    log_shares: Tensor  # of the classes among the training nodes

    def __init__(self, recipe: Recipe, features: int, classes: int):
        super().__init__()
        self.recipe = recipe
        self.first = Dense(features, recipe.hidden)
        self.last = Dense(recipe.hidden, recipe.latent)
        self.pagerank = APPNP(recipe.hops, recipe.teleport)
        self.flows = RadialFlows(recipe.flow_steps, classes, recipe.latent)
        self.register_buffer("log_shares", torch.zeros(classes))

    def encode(self, x: Features, key: Key | None = None) -> Tensor:
        """A key draws dropout, before each of the two layers."""
        if key is None:
            return self.last(self.first(x).relu())
        hidden = self.first(dropout(x, self.recipe.dropout, key.child(0)))
        return self.last(dropout(hidden, self.recipe.dropout, key.child(1), RELU))

    def own_log_evidence(self, x: Features, key: Key | None = None) -> Tensor:
        """Each node's, from its features alone, in at least float32."""
        z = self.encode(x, key)
        log_density = self.flows(z) if z.requires_grad else by_rows(self.flows, z)
        log_evidence = log_density + self.log_shares + self.recipe.latent * _LOG_BUDGET
        return log_evidence.to(compute_dtype(z.dtype))

    def shared(self, log_evidence: Tensor, graph: Graph) -> Tensor:
        limited = log_evidence.clamp(-_LOG_EVIDENCE_LIMIT, _LOG_EVIDENCE_LIMIT)
        return self.pagerank(limited.exp().contiguous(), graph)

    def forward(self, x: Features, graph: Graph) -> Tensor:
        """The evidence, α − 1."""
        return self.shared(self.own_log_evidence(x), graph)


class GPN(Method):
    settings = COMMON_SETTINGS | names(
        "hidden dropout latent flow_steps hops teleport entropy_weight "
        "teacher teacher_weight teacher_epochs "
        "weight_decay lr epochs select patience validate_every averaging"
    )
    tolerated = names("head samples")
    samples = False

    def __init__(self, recipe: Recipe, factory: None = None):
        super().__init__(recipe, factory)
        if recipe.teacher == "joint":
            raise ValueError("gpn's teacher must be 'pretrained' or 'none', not 'joint'")
        self.stops_early = recipe.select != "last"

    @staticmethod
    def takes(recipe: Recipe) -> bool:
        return recipe.backbone == "gpn"

    def build(self, features: int, classes: int) -> PosteriorNetwork:
        return PosteriorNetwork(self.recipe, features, classes)

    def fit(self, network: PosteriorNetwork, task: Task) -> History:
        labels, warm_up = task.data.y[task.data.train_mask], self.recipe.updated(_WARM_UP)
        network.log_shares.copy_((labels.bincount(minlength=task.classes) / len(labels)).log())
        run_epochs(network, warm_up, _Learner(network, network.flows, warm_up, task.child(TEACHING)), task)
        soft_targets = None if self.recipe.teacher == "none" else self._soft_targets(task)
        learner = _Learner(network, network, self.recipe, task.child(TRAINING), soft_targets)
        return run_epochs(network, self.recipe, learner, task)

    def _soft_targets(self, task: Task) -> Tensor:
        """The sharpened probabilities of APPNP, which is this network less its flows."""
        method = Standard(self.recipe.updated(_TEACHER | _TEACHER_SCHEDULE))
        teaching = task.child(TEACHING).child(0, "teacher")  # the warm-up has the later streams
        teacher = Trainer(method.new_teacher(teaching), teaching)
        teacher.run()
        return (_SHARPNESS * teacher.log_probabilities()).softmax(1)

    @torch.no_grad()
    def measure(
        self, network: Any, inputs: Inputs, key: Key, samples: int, sampler: Any = None
    ) -> Uncertainty:
        measures = dirichlet_uncertainty(network(*inputs).log())
        return dataclasses.replace(measures, aleatoric=None, epistemic=None)  # as for any single pass

    def scores(
        self, network: Any, inputs: Inputs, measures: Uncertainty, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As the paper has it: the top class's probability for errors, and the total evidence for OOD."""
        assert measures.vacuity is not None
        return 1 - measures.probs.amax(1), measures.vacuity

    def embed(self, network: PosteriorNetwork, inputs: Inputs) -> Tensor:
        return network.pagerank(network.encode(inputs[0]), inputs[1])

    def costs(self, shape: Shape, is_sparse: bool) -> Costs:
        recipe, classes = self.recipe, shape.classes
        points = classes * recipe.latent
        return Costs(
            widths=[shape.features, recipe.hidden, recipe.latent],
            matrices=[
                shape.features * recipe.hidden,
                recipe.hidden * recipe.latent,
                recipe.flow_steps * points,
            ],
            widest=recipe.hidden,
            sample=max(2 * recipe.hidden, 3 * classes),
            kept=recipe.hidden + recipe.flow_steps * (points + 5 * classes),
            passing=max(2 * recipe.hidden, 3 * points),
        )


class _Learner:
    """The training nodes' expected cross-entropy under their Dirichlets, less a little of their entropy."""

    capturable = True

    def __init__(
        self,
        network: PosteriorNetwork,
        learning: torch.nn.Module,
        recipe: Recipe,
        task: Task,
        soft_targets: Tensor | None = None,
    ):
        self.network, self.recipe, self.key, self.inputs = network, recipe, task.key, task.whole_graph()
        self.nodes, self.validation = task.data.train_mask.nonzero()[:, 0], task.validation_set()
        self.labels, self.soft_targets = task.data.y[self.nodes], soft_targets
        linears = (part for part in learning.modules() if isinstance(part, torch.nn.Linear))
        decayed: list[Tensor] = [weight for part in linears for weight in part.parameters()]
        self.optimiser = Adam(list(learning.parameters()), recipe.lr, decayed, recipe.weight_decay)

    def step(self, epoch: Epoch) -> Tensor:
        x, graph = self.inputs
        own = self.network.own_log_evidence(x, self.key.child(epoch))
        alpha = 1 + self.network.shared(own, graph)[self.nodes]
        strength = alpha.sum(1, keepdim=True)
        loss = nll_loss(alpha.digamma() - strength.digamma(), self.labels, reduction="sum")
        loss = loss - self.recipe.entropy_weight * _entropy(alpha.double()).sum().to(loss.dtype)
        if self.soft_targets is not None:  # a softmax of log-evidence, so that its amount is left free
            loss = loss + self.recipe.teacher_weight * len(self.nodes) * cross_entropy(own, self.soft_targets)
        self.optimiser.descend(loss)
        return loss.detach() / len(self.nodes)

    @torch.no_grad()
    def observe(self) -> Record:
        nodes, labels = self.validation
        if self.recipe.select == "last" or not len(nodes):
            return {}
        return validation_record(Dirichlet.predictive(self.network(*self.inputs)[nodes].log()), labels)

    def state(self) -> dict[str, Tensor]:
        return self.optimiser.state()


def _entropy(alpha: Tensor) -> Tensor:
    """Its terms cancel, but in float64 and below the limit on evidence their gradients hold."""
    return torch.distributions.Dirichlet(alpha, validate_args=False).entropy()
