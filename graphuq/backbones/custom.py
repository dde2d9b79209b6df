"""A user's own module as a backbone. Nothing is known of it, so it has no trait and takes no fast path."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..core.keys import Key
from ..core.notices import warn
from ..graph import Graph
from ..heads import HEADS
from ..nn.bayesian import learning_layers
from ..nn.layer import dense as dense_features
from ..nn.modes import predicting, seeded
from ..ops.features import Features
from ..recipe import Recipe, names
from .base import Backbone, Edges
from .costs import Costs, Shape
from .stack import Stack

NAME = "custom"
Factory = Callable[[int, int], torch.nn.Module]
Outline = dict[str, str]

_HOW = "pass backbone=make, where make(inputs, outputs) builds a new torch module"


class Custom(Backbone):
    """It draws from torch's generator, which is seeded from the key for each step and each sample."""

    settings = names("kl_weight kl_ramp")  # for any of our layers in it that learn a drop rate
    tolerated = Stack.settings - names(
        "residual norm l2 track_variation"
    )  # the module has a shape of its own
    defaults: ClassVar = {
        "select": "accuracy"
    }  # a fixed number of epochs suits only the network it was set for
    ignores_weights = "your module is called as module(x, edge_index)"

    def __init__(self, recipe: Recipe, inputs: int, outputs: int, factory: Factory | None = None):
        super().__init__(recipe, inputs, outputs)
        if factory is None:
            raise ValueError(f"a {NAME} backbone needs the function that builds it: {_HOW}")
        self.outputs, self.module = outputs, factory(inputs, outputs)
        if not isinstance(self.module, torch.nn.Module):
            raise TypeError(f"the backbone's factory returned a {type(self.module).__name__}: {_HOW}")
        for layer in self.module.modules():
            if getattr(layer, "cached", None) is True:  # PyG's would answer for the first graph for ever
                vars(layer).update(
                    {name: None for name in vars(layer) if name.startswith("_cached_")}, cached=False
                )
        self._materialise(inputs)
        _check_state(self.module)
        self.outline = _outline(self.module.train())

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        """The dense features, the edge index and the output that pass between us."""
        passing = shape.features + shape.classes + 4 * shape.edges / max(shape.nodes, 1)
        widths = [shape.features, shape.classes]
        return Costs(widths, [0], widest=shape.classes, sample=passing, kept=0, passing=passing, weightings=0)

    def forward(self, x: Features, edges: Edges, key: Key) -> Tensor:
        assert isinstance(edges, Graph)
        dense = dense_features(x, self)
        dense = dense.clone() if dense is x else dense  # which the module may change in place
        with seeded(key.child(key.first_sample).torch_seed(), dense.device):
            return self._call(dense, edges.edge_index)

    def matrices(self) -> list[list[Tensor]]:
        """As one layer, since the order in which it uses them cannot be told."""
        return [[weight for weight in self.module.parameters() if weight.dim() > 1]]

    def rates(self) -> list[Any]:
        return [layer.rate for layer in learning_layers(self.module)]

    def review(self, inputs: Any, key: Key) -> None:
        with self.predicting(sample=True) as network:
            one, other = (network(*inputs, key._replace(first_sample=sample)) for sample in range(2))
        if self.recipe.monte_carlo and torch.equal(one, other):
            warn(
                "nothing in your module is random, so its Monte Carlo samples are all alike and show no "
                "epistemic uncertainty: give it dropout, or pass monte_carlo=False"
            )
        sums = one.sum(1) if one.min() >= 0 else one.exp().sum(1)
        if (sums - 1).abs().max() < 1e-4 and (one.min() >= 0 or HEADS[self.recipe.head].reads_magnitude):
            warn(
                f"your module ends in a softmax or a log-softmax, which spoils a {self.recipe.head} head's "
                "probabilities and uncertainty: return the last layer's output as it is"
            )

    def _call(self, x: Tensor, edge_index: Tensor) -> Tensor:
        out = _called(self.module, x, edge_index)
        if not (isinstance(out, Tensor) and out.is_floating_point() and out.shape == (len(x), self.outputs)):
            raise ValueError(
                f"your module must return floats of shape [nodes, classes], here [{len(x)}, {self.outputs}], "
                f"but returned {_described(out)}: in make(inputs, outputs), give its last layer "
                "`outputs` channels"
            )
        return out.to(x.dtype)

    @torch.no_grad()
    def _materialise(self, inputs: int) -> None:
        """Lazy layers take their sizes from a first call."""
        tensors = list(itertools.chain(self.module.parameters(), self.module.buffers()))
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            self.module.eval()
            x = torch.zeros(2, inputs, dtype=tensors[0].dtype, device=tensors[0].device)
            self._call(x, torch.tensor([[0, 1], [1, 0]], device=x.device))


def checked_factory(factory: Any) -> Factory:
    """A teacher and each member of an ensemble need a module of their own, and so does loading."""
    if isinstance(factory, torch.nn.Module) or not callable(factory):
        raise TypeError(f"backbone must be a name or a function, not a {type(factory).__name__}: {_HOW}")
    return factory


def classes_of(module: torch.nn.Module, x: Tensor, graph: Graph) -> int:
    """The width of a trained module's output."""
    with predicting(module, sample=False), seeded(0, x.device):
        out = _called(module, x.detach().to_dense().clone(), graph.edge_index)
    if not (
        isinstance(out, Tensor)
        and out.is_floating_point()
        and out.dim() == 2
        and len(out) == len(x)
        and out.shape[1] > 1
    ):
        raise ValueError(
            f"your module must return floats of shape [nodes, classes], here [{len(x)}, 2 or more], but "
            f"returned {_described(out)}. For one logit z per node, return torch.stack([0 * z, z], 1)"
        )
    return out.shape[1]


def check_apart(networks: Iterable[torch.nn.Module]) -> None:
    weights = [weight for network in networks for weight in network.parameters() if weight.requires_grad]
    if len(set(map(id, weights))) < len(weights):
        raise ValueError(f"the backbone's factory gave two networks the same weights: {_HOW} on each call")


def outline_of(network: torch.nn.Module) -> Outline:
    """Of the user's module in it, if there is one."""
    return next((module.outline for module in network.modules() if isinstance(module, Custom)), {})


def _called(module: torch.nn.Module, x: Tensor, edge_index: Tensor) -> Any:
    try:
        return module(x, edge_index)
    except Exception as error:
        error.add_note(
            f"graphuq called your module as module(x, edge_index), with x {list(x.shape)} and edge_index "
            f"{list(edge_index.shape)}: it must take those two arguments, and {x.shape[1]} features"
        )
        raise


def _described(out: Any) -> str:
    return f"{out.dtype} {list(out.shape)}" if isinstance(out, Tensor) else f"a {type(out).__name__}"


def _outline(module: torch.nn.Module) -> Outline:
    """Each part's class, plain attributes and shapes, by which a file can tell another module from it."""
    facts = {"the number of parts": str(len(list(module.modules())))}
    for path, part in module.named_modules(prefix="module"):
        facts[path] = type(part).__name__
        for name, value in vars(part).items():
            if isinstance(value, int | float | str) and not name.startswith("_") and name != "training":
                facts[f"{path}.{name}"] = str(value)
    return facts | {name: str(list(own.shape)) for name, own in module.state_dict(prefix="module.").items()}


def _check_state(module: torch.nn.Module) -> None:
    """Now, and not when a trained model turns out to be impossible to save."""
    for name, value in module.state_dict().items():
        if (
            not isinstance(value, Tensor)
            or value.layout != torch.strided
            or torch.nn.parameter.is_lazy(value)
        ):
            raise TypeError(
                f"a model is saved as dense tensors, but {name!r} in your module's state_dict is none: "
                "leave it out, as register_buffer(..., persistent=False) does"
            )
