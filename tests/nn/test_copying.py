"""A copy's functions act on the copy, and follow its mode."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F

from graphuq.core.copying import snapshot, with_shared_tensors


class Holding(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        self.dropout = torch.nn.Dropout()
        self.steps = make(self)

    def forward(self, x):
        return self.steps(x) if callable(self.steps) else self.steps[0](x)


def recursive(model):
    def drop(x, times=2):
        return drop(F.dropout(x, 0.5, model.training), times - 1) if times else x

    return drop


HOLDERS = {
    "lambda": lambda model: lambda x: F.dropout(x, 0.5, model.training),
    "default": lambda model: lambda x, own=model.dropout: own(x),
    "partial": lambda model: partial(model.dropout),
    "method": lambda model: partial(model.dropout.forward),
    "list": lambda model: [lambda x: model.dropout(x)],
    "dict": lambda model: {0: lambda x: model.dropout(x)},
    "recursive": recursive,
}


@pytest.mark.parametrize("copy", [snapshot, with_shared_tensors])
@pytest.mark.parametrize("holder", HOLDERS)
def test_each_follows_its_own_mode(copy, holder):
    original, x = Holding(HOLDERS[holder]), torch.ones(100)
    new = copy(original)
    for one, other in ((original, new), (new, original)):
        one.eval(), other.train()
        assert torch.equal(one(x), x) and not torch.equal(other(x), x)


@pytest.mark.parametrize("copy", [snapshot, with_shared_tensors])
def test_what_else_a_hook_holds_is_shared(copy):
    original, seen = torch.nn.Linear(1, 1), []
    original.register_forward_hook(lambda *_: seen.append(original))
    new = copy(original)
    new(torch.ones(1))
    assert seen == [new]


def test_a_snapshot_detaches_what_a_pass_left():
    original = torch.nn.Linear(1, 1)
    original.kept = {"states": [original(torch.ones(1))]}
    assert not snapshot(original).kept["states"][0].requires_grad
