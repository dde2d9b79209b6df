"""New data's features, in the columns that a model was fitted to."""

import warnings
from collections.abc import Sequence

import scipy
import torch
from torch import Tensor

from .dataset import Dataset
from .features import features_from_scipy, features_to_scipy
from .names import Name, fold, key_of, listing


def align_features(data: Dataset, feature_names: Sequence[Name] | None) -> Tensor:
    """`data.x` with the columns `feature_names`, in that order. Columns without names go by position.

    A column of a table must be there. Feature ids and the nodes of identity features need not be: absent ones
    are zero and unknown ones are dropped.
    """
    x, own = data.x, data.feature_names
    if feature_names is None or own == feature_names:
        return x
    if own is None:
        if x.shape[1] != len(feature_names):
            raise ValueError(f"the model takes {len(feature_names):,} features, but x has {x.shape[1]:,}")
        return x

    kind = (data.reading or {}).get("features")
    is_open = kind in ("json", "identity")
    position = {} if is_open else {fold(key_of(name)): column for column, name in enumerate(own)}
    position |= {key_of(name): column for column, name in enumerate(own)}
    keys = map(key_of, feature_names)
    columns = [position.get(key, -1 if is_open else position.get(fold(key), -1)) for key in keys]
    if columns == list(range(len(own))):
        return x

    missing = [name for name, column in zip(feature_names, columns, strict=True) if column < 0]
    if missing and not is_open:
        raise ValueError(f"the data lacks the model's feature columns {listing(missing)}")
    if len(missing) == len(columns):
        what = "feature ids" if kind == "json" else "nodes, which have no features"
        raise ValueError(f"the model knows none of the data's {what}: it was fitted to {listing(missing)}")
    if kind == "json" and (unknown := sorted(set(range(len(own))) - set(columns))):
        names = listing(own[column] for column in unknown)
        warnings.warn(f"ignoring feature ids that the model has not seen: {names}", stacklevel=2)
    return _select(x, columns)


def _select(x: Tensor, columns: list[int]) -> Tensor:
    """Column −1 is one of zeros."""
    if not x.is_sparse_csr:
        return torch.nn.functional.pad(x, (0, 1))[:, columns]
    matrix = features_to_scipy(x)
    padded = scipy.sparse.csr_array(
        (matrix.data, matrix.indices, matrix.indptr), (x.shape[0], x.shape[1] + 1)
    )
    return features_from_scipy(padded[:, columns]).to(x.device)
