"""The papers' method: any backbone under any head, with a teacher if the recipe has one."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from ..backbones import BACKBONES, Backbone
from ..backbones.costs import Costs, Shape
from ..backbones.custom import Factory, check_apart
from ..backbones.replicas import is_as_built
from ..core.checks import check_choice
from ..core.keys import Key, as_key
from ..graph import Graph
from ..graph.sampling import Sampler
from ..graph.shards import share_of
from ..graph.shards.parts import Ranges
from ..heads import HEADS
from ..ops import Uncertainty
from ..recipe import Recipe, checked_setting, names
from ..training.batches import BatchTrainer
from ..training.loop import History
from ..training.shards import ShardTrainer
from ..training.task import Task
from ..training.trainer import BaseTrainer, Trainer
from .base import COMMON_SETTINGS, TEACHING, TRAINING, Inputs, Method
from .monte_carlo import sample_in_chunks, sample_in_ranges

_SETTINGS = COMMON_SETTINGS | names(
    "head weight_decay lr epochs select patience validate_every averaging "
    "batch_size fanout monte_carlo samples"
).union(*(head.settings for head in HEADS.values()))  # another head's only warn
_AS_A_TEACHER = {
    "head": "softmax",
    "teacher": "none",
    "prior_weight": 0.0,
    "monte_carlo": False,
    "output_bias": False,
    "track_variation": False,
}


class Standard(Method):
    def __init__(self, recipe: Recipe, factory: Factory | None = None):
        super().__init__(recipe, factory)
        check_choice("backbone", recipe.backbone, BACKBONES)
        check_choice("head", recipe.head, HEADS)
        self.row, self.head = BACKBONES[recipe.backbone], HEADS[recipe.head](recipe)
        self.row.check(recipe)
        self.settings, self.traits = _SETTINGS | self.row.settings, self.row.traits_for(recipe)
        self.bag_of_words, self.ignores_weights = self.row.bag_of_words, self.row.ignores_weights
        self.has_hidden = self.row.depth(recipe) > 1
        self.samples, self.is_random = recipe.monte_carlo, self.row.is_random(recipe)
        self.tolerated, self.stops_early = self.row.tolerated, recipe.select != "last"
        self.has_ranges = self.traits.sharded

    @staticmethod
    def takes(recipe: Recipe) -> bool:
        return True

    def build(self, features: int, classes: int) -> Backbone:
        given = () if self.factory is None else (self.factory,)
        return self.row(self.recipe, features, classes, *given)

    def fit(self, network: Backbone, task: Task) -> History:
        history = self.trainer(network, task).run()
        network.review(task.inputs, task.key)
        return history

    def trainer(self, network: Backbone, task: Task) -> BaseTrainer:
        """Ready for its first epoch, its teacher trained if it is to be."""
        recipe, teacher, sampler = self.recipe, None, None
        if recipe.batch_size is not None:
            sampler = self.sampler(task.data.graph, self.per_hop(recipe.fanout), task.key.seed.device)

        def start(backbone: Backbone, task: Task, teacher: Any) -> BaseTrainer:
            if sampler is None:
                is_whole = share_of(task.data.graph).is_whole
                return (Trainer if is_whole else ShardTrainer)(backbone, task, teacher)
            return BatchTrainer(backbone, task, sampler, teacher)

        if recipe.teacher != "none":
            teaching = task.child(TEACHING, "teacher")
            teacher = start(self.new_teacher(teaching), teaching, None)
            check_apart([network, teacher.backbone])
            if recipe.teacher == "pretrained":
                teacher.run()
        return start(network, task.child(TRAINING), teacher)

    def new_teacher(self, task: Task) -> Backbone:
        """The plain classifier on the same backbone, with a schedule of its own."""
        method = Standard(
            self.recipe.updated(_AS_A_TEACHER | {"epochs": self.recipe.teacher_epochs}), self.factory
        )
        with self.initialising(task.key.torch_seed()):
            teacher = method.build(task.data.x.shape[1], task.classes)
        return teacher.to(task.key.seed.device, torch.float32)

    @torch.no_grad()
    def measure(
        self, network: Any, inputs: Inputs, key: Key, samples: int, sampler: Any = None
    ) -> Uncertainty:
        (x, graph), accumulator = inputs, self.head.accumulator
        written = x.shape[1] if isinstance(x, Tensor) and x.is_cuda else 0  # by a GPU's dropout
        floats: int | None = graph.num_nodes * max(written, network.widest())
        is_whole = share_of(graph).is_whole
        if self.traits.unrolled and self.recipe.mc_dropout and not sampler and is_whole:
            return sample_in_chunks(network.bare_samples(x, graph), key, samples, floats, accumulator)
        is_one_pass = not (self.samples or sampler)
        samples = 1 if is_one_pass else samples
        if sampler or samples == 1 or not (self.traits.sample_axis and is_as_built(network) and is_whole):
            floats = None  # a hook expects no sample axis, and ranks must exchange in step
        with network.predicting(sample=self.samples) as own:
            measures = sample_in_chunks(
                lambda chunk: own(x, sampler.everywhere(chunk) if sampler else graph, chunk),
                key,
                samples,
                floats,
                accumulator,
            )
        return _of_one_pass(measures) if is_one_pass else measures

    @torch.no_grad()
    def measure_ranges(
        self, network: Any, ranges: Ranges, scaler: Any, key: Key, samples: int
    ) -> Uncertainty:
        with network.predicting(sample=self.samples) as own:
            measures = sample_in_ranges(
                lambda part, chunk: own(scaler(part.x), part.graph, chunk),
                ranges,
                key,
                samples if self.samples else 1,
                self.head.accumulator,
            )
        return measures if self.samples else _of_one_pass(measures)

    def why_not_sharded(self) -> str | None:
        if self.traits.sharded:
            return None
        return "batch norm mixes all nodes" if self.recipe.norm == "batch" else super().why_not_sharded()

    def scores(
        self, network: Backbone, inputs: Inputs, measures: Uncertainty, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.head.scores(measures)

    def embed(self, network: Backbone, inputs: Inputs) -> Tensor:
        """The first hidden layer, or else the output."""
        with network.predicting() as own:
            hidden = next(own.hidden_states(*inputs), None)
            return own(*inputs, as_key(0, inputs[1].device)) if hidden is None else hidden

    def costs(self, shape: Shape, is_sparse: bool) -> Costs:
        return self.row.costs(self.recipe, shape)

    def per_hop(self, fanout: Any) -> tuple[int, ...]:
        """The nodes' own neighbours come first, as in PyG."""
        hops, fanout = self.traits.hops, checked_setting("fanout", fanout)
        if hops is None or self.traits.block_loops is None:
            raise ValueError(
                f"batch_size and fanout would give a {self.recipe.backbone} backbone wrong results, since it "
                "does not say how it reads sampled neighbours: leave them out, or name a backbone such as gcn"
            )
        if isinstance(fanout, int):
            return (fanout,) * hops
        if len(fanout) != hops:
            unit = "layers" if hops == self.recipe.layers else "hops"
            raise ValueError(
                f"fanout must be one number, or one for each of the {hops} {unit}, not {list(fanout)}"
            )
        return fanout

    def sampler(self, graph: Graph, hops: tuple[int, ...], device: torch.device) -> Sampler:
        assert self.traits.block_loops is not None
        return Sampler(graph, hops, self.traits.block_loops, device)

    def drop_rates(self, network: Backbone) -> Tensor | None:
        return network.drop_rates()


def _of_one_pass(measures: Uncertainty) -> Uncertainty:
    """It cannot split its entropy in two."""
    return dataclasses.replace(measures, aleatoric=None, epistemic=None)
