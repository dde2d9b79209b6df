"""`wrap`: from a classifier that is already trained to a calibrated `Model`."""

import dataclasses
import itertools
from typing import Any

import torch

from ..backbones.custom import classes_of
from ..core.copying import snapshot
from ..core.forks import fork_safe
from ..core.keys import as_key
from ..core.notices import warn
from ..data import Dataset, as_dataset
from ..data.splits import with_calibration
from ..methods import wrapped
from ..recipe import Recipe, checked_setting
from .ignored import warn_of_weights
from .model import Model
from .setup import new_model, new_task


@fork_safe
def wrap(module: torch.nn.Module, data: Any, output: str = "logits", *, seed: int | None = None) -> Model:
    """Gives a trained node classifier calibration, prediction sets, and error and OOD scores.

    The model holds a copy, so `module` is left as it was. It predicts the module's own probabilities, and
    with `predict(data, samples=20)` those of Monte Carlo dropout. Test labels play no part.

    >>> data = gq.synthetic_graph(300, 1500, 8, 3)
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore"):  # that it takes validation nodes to calibrate
    ...     model = gq.wrap(gq.nn.SAGEConv(8, 3), data, seed=0)
    >>> model.predict(data).prediction_set.shape
    torch.Size([300, 3])

    Args:
        module: called as `module(x, edge_index)`, with dense features as the data has them, for [N, classes].
        data: a `Dataset` or PyG `Data`, whose `train_mask` has the nodes that the module was trained on.
            Without a `calibration_mask`, half of the validation nodes calibrate.
        output: what the module returns: "logits", "log_probs", "probs", or "evidence" for a Dirichlet's
            log-evidence.
        seed: fixes the choice of calibration nodes and the OOD scorer. Without one, torch's generator does.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"wrap takes a torch module, not a {type(module).__name__}")
    head = "dirichlet" if checked_setting("output", output) == "evidence" else "softmax"
    recipe = Recipe(backbone=wrapped.NAME, head=head, output=output, monte_carlo=True, samples=1)  # type: ignore[arg-type]
    with torch.inference_mode(False):
        seed = int(as_key(seed, torch.device("cpu")).seed)
        data, own = _held_out(data, seed), snapshot(module).float()
        tensors = itertools.chain(own.parameters(), own.buffers(), [data.x])
        key = as_key(seed, next(tensors).device)
        data = data.to(key.seed.device)
        warn_of_weights(recipe, data)
        model = new_model(data, recipe, key, lambda *_: own, classes_of(own, data.x, data.graph))
        task = new_task(model, data, key)
        model.method.fit(model.backbone, task)
        model.eval().calibrate(data, task.whole_graph(), key)
    return model


def _held_out(given: Any, seed: int) -> Dataset:
    """With calibration nodes. Nodes in no mask will not do, since the module may have trained on them."""
    if getattr(given, "train_mask", None) is None:
        raise ValueError(
            "wrap must know which nodes the module was trained on: pass data with a train_mask, and with a "
            "val_mask or calibration_mask of other labelled nodes"
        )
    data = as_dataset(given, seed=seed)
    known = torch.isin(data.y, data.y[data.train_mask])
    val, calibration = (
        torch.zeros_like(known) if getattr(given, name, None) is None or mask is None else mask & known
        for name, mask in (("val_mask", data.val_mask), ("calibration_mask", data.calibration_mask))
    )
    data = dataclasses.replace(data, val_mask=val, calibration_mask=calibration)
    if calibration.any():
        return data
    data = with_calibration(data, seed)
    assert data.calibration_mask is not None
    if not (count := int(data.calibration_mask.sum())):
        raise ValueError(
            "wrap needs labelled nodes that the module was not trained on: give the data a val_mask"
        )
    warn(
        f"the data has no calibration nodes, so {count:,} of its {int(val.sum()):,} validation nodes "
        "calibrate. If they chose the module's epoch or settings, sets may cover a little less than asked: "
        "give the data a calibration_mask of fresh nodes"
    )
    return data
