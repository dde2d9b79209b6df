"""Learnt drop rates. Each speaks of the logit of the *keep* rate, as a float64 scalar on its device."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from graphuq_kernels.kumaraswamy import DRAWN_LOGIT, KL, LOGIT_LIMIT, MEAN, shapes

from ..core.keys import Key
from ..ops.rates import kumaraswamy


class BernoulliRate(torch.nn.Module):
    """One keep rate π, under the prior Bernoulli(`prior`) on each draw."""

    def __init__(self, drop: float, prior: float):
        super().__init__()
        if not 0 < prior < 1:
            raise ValueError(f"a Bernoulli prior is a keep rate strictly between 0 and 1, not {prior}")
        self.initial_drop, self.prior = drop, prior
        self.keep_logit = torch.nn.Parameter(torch.empty(()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.keep_logit, math.log((1 - self.initial_drop) / self.initial_drop))

    def _logit(self) -> Tensor:
        return self.keep_logit.double().clamp(-LOGIT_LIMIT, LOGIT_LIMIT)

    def sample_logit(self, key: Key) -> Tensor:
        return self._logit()

    def mean_keep(self) -> Tensor:
        return self._logit().sigmoid()

    def kl(self) -> Tensor:
        """KL[Bernoulli(π) ‖ Bernoulli(prior)], for one draw."""
        logit = self._logit()
        kept = logit.sigmoid() * (logsigmoid(logit) - math.log(self.prior))
        return kept + (-logit).sigmoid() * (logsigmoid(-logit) - math.log1p(-self.prior))


class KumaraswamyRate(torch.nn.Module):
    """A keep rate π ~ Kumaraswamy(a, b), under the prior Beta(`prior`, 1)."""

    def __init__(self, drop: float, prior: float):
        super().__init__()
        if not 0 < prior < math.inf:
            raise ValueError(f"the first shape of a Beta prior must be positive, not {prior}")
        self.initial_drop, self.prior = drop, prior
        self.log_shapes = torch.nn.Parameter(torch.empty(2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        with torch.no_grad():  # with b = 1 the mean is a / (a + 1)
            self.log_shapes.copy_(torch.tensor([math.log((1 - self.initial_drop) / self.initial_drop), 0.0]))

    def shapes(self) -> tuple[Tensor, ...]:
        return shapes(self.log_shapes)

    def sample_logit(self, key: Key) -> Tensor:
        """One for each sample, if the key has them."""
        return kumaraswamy(self.log_shapes, DRAWN_LOGIT, self.prior, key)

    def mean_keep(self) -> Tensor:
        return kumaraswamy(self.log_shapes, MEAN, self.prior)

    def kl(self) -> Tensor:
        """KL[Kumaraswamy(a, b) ‖ Beta(prior, 1)]."""
        return kumaraswamy(self.log_shapes, KL, self.prior)
