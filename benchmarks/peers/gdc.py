"""A GCN with beta-Bernoulli Graph DropConnect, over any peer's relaxed product."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from .formulas import by_block
from .matrix import Matrix

RelaxedProduct = Callable[..., Tensor]  # of x, keep_logit and temperature


class Layer(torch.nn.Module):
    """One mask per block of inputs, with a keep rate drawn from Kumaraswamy(a, b)."""

    def __init__(self, inputs: int, outputs: int, blocks: int, product: RelaxedProduct):
        super().__init__()
        self.blocks, self.product = blocks, product
        self.lin = torch.nn.Linear(inputs, outputs)
        self.log_shapes = torch.nn.Parameter(torch.zeros(2))

    def forward(self, x: Tensor | Matrix) -> Tensor:
        a, b = self.log_shapes.exp()
        keep = (1 - torch.rand((), device=a.device) ** (1 / b)) ** (1 / a)
        product = partial(self.product, keep_logit=keep.logit(eps=1e-6))
        if isinstance(x, Matrix):  # sparse features, at the first layer
            return product(x.dropped(self.lin.weight.t().contiguous())) + self.lin.bias
        if self.blocks * self.lin.out_features > self.lin.in_features:  # aggregate the fewer columns
            return self.lin(by_block(product, x, self.blocks))
        parts = zip(x.tensor_split(self.blocks, 1), self.lin.weight.tensor_split(self.blocks, 1), strict=True)
        return sum((product(block @ weight.t()) for block, weight in parts), start=self.lin.bias)

    def penalty(self, prior: float, kl_weight: float, l2: float) -> Tensor:
        """The KL to Beta(prior, 1), and the squared weights times the mean keep rate."""
        a, b = self.log_shapes.exp()
        kl = (1 - prior / a) * (-np.euler_gamma - b.digamma() - 1 / b) + (a * b / prior).log() - (b - 1) / b
        mean_keep = b * ((1 + 1 / a).lgamma() + b.lgamma() - (1 + 1 / a + b).lgamma()).exp()
        return kl_weight * kl + l2 * mean_keep * self.lin.weight.square().sum()


class Network(torch.nn.Module):
    """The first layer has one block."""

    def __init__(self, widths: list[int], blocks: int, product: RelaxedProduct):
        super().__init__()
        self.layers = [
            Layer(*channels, blocks if depth else 1, product)
            for depth, channels in enumerate(pairwise(widths))
        ]
        self.stack = torch.nn.Sequential(self.layers[0])
        for layer in self.layers[1:]:
            self.stack.extend([torch.nn.ReLU(inplace=True), layer])

    def forward(self, x: Tensor | Matrix) -> Tensor:
        return self.stack(x)
