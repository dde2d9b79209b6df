"""`Encoding`: from a dataset's `x` and its other columns to one matrix, as it was fitted with a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
import scipy
import torch
from torch import Tensor

from ..core.notices import warn
from ..data import Dataset, align_features
from ..data.columns import parse_as
from ..data.features import features_to_scipy, identity, sparse_features
from ..data.names import Name, as_name, fold, key_of, listing
from .encoders import ENCODERS, Block, Encoder, Indicators, Numbers
from .scaling import MEASURED

MOST_INDICATORS = 50_000  # of all columns together
_MOST_DENSE = 100  # indicators. With more, the matrix is sparse
_IN_X = ("number", "yes/no", "vector")
_ENTRIES_FOR_MEDIANS, _ROWS_AT_ONCE = 1 << 22, 1 << 16


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Its features are first those that it keeps of `x`, and then each encoder's."""

    given: list[Name]  # the columns of `x`, unless that only stood in for features
    kept: list[Name]
    medians: list[float]  # of the first of those, which are a table's and so may be blank one day
    kinds: dict[str, str]
    encoders: dict[str, Encoder]
    is_sparse: bool  # `x` was

    @classmethod
    def fitted(cls, data: Dataset) -> Self:
        reading = data.reading or {}
        kinds, given = reading["kinds"], [] if _stands_in(data) else list(_names_of_x(data))
        dropped = {name for name in reading["columns"] if kinds.get(name) not in _IN_X}
        kept = [name for name in given if name not in dropped]
        of_table = sum(name in kinds or str(name).rpartition("[")[0] in kinds for name in kept)

        beside = [name for name in kinds if data.columns is not None and name in data.columns.column_names]
        rows = {name: ENCODERS[kinds[name]] for name in beside}
        share = min(1, MOST_INDICATORS / max(sum(row.most for row in rows.values()), 1))
        encoders = {
            name: row.fitted(_values(data, name), int(share * row.most)) for name, row in rows.items()
        }
        encoders = {name: encoder for name, encoder in encoders.items() if encoder.names(name)}
        if empty := [name for name in beside if name not in encoders]:
            warn(f"leaving out {listing(empty)}, in which no two nodes have a word or an item in common")
        medians = _medians(data, kept[:of_table])
        return cls(given, kept, medians, dict(kinds), encoders, bool(kept) and data.x.is_sparse_csr)

    @classmethod
    def restored(cls, facts: Mapping[str, Any]) -> Self:
        """From `dataclasses.asdict`, by way of a file."""
        encoders = {name: ENCODERS[facts["kinds"][name]](**own) for name, own in facts["encoders"].items()}
        encoding = cls(**{**facts, "encoders": encoders})
        medians = [
            *encoding.medians,
            *(own for one in encoders.values() for own in getattr(one, "medians", ())),
        ]
        if not np.isfinite(np.array(medians, np.float32)).all() or len(encoding.medians) > len(encoding.kept):
            raise ValueError("a column has an impossible median")
        return encoding

    def names(self) -> tuple[Name, ...]:
        return (*self.kept, *(own for name, encoder in self.encoders.items() for own in encoder.names(name)))

    def spans(self) -> Iterator[tuple[str, slice]]:
        """The features of each column that has an encoder."""
        start = len(self.kept)
        for name, encoder in self.encoders.items():
            yield name, slice(start, start := start + len(encoder.names(name)))

    def summary(self) -> str:
        cut = (
            f"{name!r} keeps {len(encoder.values):,} {encoder.noun} and not {encoder.rarer:,} rarer ones"
            for name, encoder in self.encoders.items()
            if isinstance(encoder, Indicators) and encoder.rarer
        )
        return "; ".join([f"Encoded as {len(self.names()):,} features", *cut]) + "."

    def groups(self) -> Tensor | None:
        """For the scaler: the column that each feature is of, or `MEASURED`."""
        if not self.encoders:
            return None
        groups = torch.zeros(len(self.names()), dtype=torch.int64)
        groups[: len(self.kept) if not self.is_sparse else 0] = MEASURED
        for number, (name, span) in enumerate(self.spans(), 1):
            groups[span] = number if self.encoders[name].most else MEASURED
        return groups

    def __call__(self, data: Dataset) -> Dataset:
        """With the features in `x` alone. Where there are none, each node is known by its id."""
        names, reading, device = self.names(), data.reading or {}, data.graph.device
        if not names:
            ids, x = data.ids or tuple(range(len(data.y))), identity(len(data.y)).to(device)
            return dataclasses.replace(
                data, x=x, feature_names=ids, columns=None, reading=reading | {"features": "identity"}
            )
        kept = self._kept(data)
        x = kept if kept is not None and not self.encoders else self._joined(kept, data).to(device)
        reading = reading | {"features": "columns"} if reading.get("features") == "identity" else reading
        return dataclasses.replace(data, x=x, feature_names=names, columns=None, reading=reading)

    def _kept(self, data: Dataset) -> Tensor | None:
        """A column that was in `x` lies beside it once it has a blank."""
        if not self.kept:
            return None
        names = () if _stands_in(data) else _names_of_x(data)
        if data.feature_names is None and data.columns is None:  # a bare matrix, whose columns go by position
            names = tuple(self.given if data.x.shape[1] == len(self.given) else self.kept)
            if len(names) != data.x.shape[1]:
                raise ValueError(
                    f"the model takes {len(self.given):,} features, but x has {data.x.shape[1]:,}"
                )
        blocks, medians = (
            [features_to_scipy(data.x)] if names else [],
            dict(zip(self.kept, self.medians, strict=False)),
        )
        there = set(map(fold, map(key_of, names)))
        for column, kind in self.kinds.items():
            own = (
                [column]
                if column in medians
                else [name for name in medians if kind == "vector" and str(name).startswith(f"{column}[")]
            )
            if own and fold(str(own[0])) not in there and _spelling(data, column):
                encoder = Numbers([medians[name] for name in own], marks_blanks=False)
                blocks.append(encoder(self._checked(data, column, encoder)))
                names += tuple(own)
        if not names:
            raise ValueError(f"the data lacks the model's feature columns {listing(self.kept)}")
        x = (
            data.x
            if len(blocks) == 1 and not _stands_in(data)
            else _tensor([blocks], self.is_sparse).to(data.x.device)
        )
        source = "json" if (data.reading or {}).get("features") == "json" else "columns"
        named = dataclasses.replace(data, x=x, feature_names=names, reading={"features": source})
        return align_features(named, tuple(self.kept))

    def _joined(self, kept: Tensor | None, data: Dataset) -> Tensor:
        if absent := [
            name for name in self.encoders if _spelling(data, name) is None and not _in_x(data, name)
        ]:
            raise ValueError(
                f"the data lacks the model's feature columns {listing(absent)}: read it with like=model"
            )
        columns = {name: self._checked(data, name, encoder) for name, encoder in self.encoders.items()}
        first = [] if kept is None else [features_to_scipy(kept)]
        runs = (
            [*(block[start : start + _ROWS_AT_ONCE] for block in first)]
            + [self.encoders[name](values.slice(start, _ROWS_AT_ONCE)) for name, values in columns.items()]
            for start in range(0, len(data.y), _ROWS_AT_ONCE)
        )
        indicators = sum(span.stop - span.start for name, span in self.spans() if self.encoders[name].most)
        return _tensor(runs, self.is_sparse or indicators > _MOST_DENSE)

    def _checked(self, data: Dataset, name: str, encoder: Encoder) -> pa.Array:
        """As the kind that the model took it for, which data that was read on its own need not have."""
        own, kind = _spelling(data, name), self.kinds[name]
        values = _values(data, own) if own else _in_x(data, name)[0]
        if not own or (data.reading or {}).get("kinds", {}).get(own) != kind:
            values = parse_as(kind, name, values)
        try:
            encoder(values.slice(0, 1))
        except ValueError as error:
            raise ValueError(f"column {name!r} does not suit the model: {error}") from None
        if surprise := encoder.surprise(values):
            warn(f"column {name!r} {surprise}")
        return values


def _stands_in(data: Dataset) -> bool:
    """Whether `x` is the identity that a table without numbers gets."""
    x = data.x
    is_square = x.is_sparse_csr and x.shape[0] == x.shape[1] == len(x.values())
    return is_square and (data.reading or {}).get("features") == "identity"


def _names_of_x(data: Dataset) -> tuple[Name, ...]:
    return tuple(map(as_name, data.feature_names or (f"features[{i}]" for i in range(data.x.shape[1]))))


def _spelling(data: Dataset, name: str) -> str | None:
    """That of a column beside `x`."""
    names = [] if data.columns is None else data.columns.column_names
    return name if name in names else next((own for own in names if fold(own) == fold(name)), None)


def _values(data: Dataset, name: str) -> pa.Array:
    column = data.columns[name]
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _in_x(data: Dataset, name: str) -> list[pa.Array]:
    """The values of a column or of a vector in `x`, if it is there."""
    names = [] if _stands_in(data) else [fold(key_of(own)) for own in data.feature_names or ()]
    places = [place for place, own in enumerate(names) if fold(name) in (own, own.rpartition("[")[0])]
    if not places:
        return []
    values = _dense(features_to_scipy(data.x)[:, places])
    return [pa.array(values[:, 0] if names[places[0]] == fold(name) else list(values))]


def _medians(data: Dataset, names: list[Name]) -> list[float]:
    if not names:
        return []
    place = {name: column for column, name in enumerate(_names_of_x(data))}
    some = features_to_scipy(data.x)[:: 1 + len(data.y) * len(names) // _ENTRIES_FOR_MEDIANS]
    return np.quantile(_dense(some[:, [place[name] for name in names]]), 0.5, axis=0, method="lower").tolist()


def _dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def _tensor(runs: Any, is_sparse: bool) -> Tensor:
    """From runs of rows, each of them blocks side by side."""
    if not is_sparse:
        return torch.from_numpy(np.vstack([np.hstack([_dense(block) for block in run]) for run in runs]))
    parts = [
        _narrowed(scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in run], "csr"))
        for run in runs
    ]
    matrix = scipy.sparse.vstack(parts, "csr")
    offsets, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return sparse_features(offsets, columns, values, matrix.shape)


def _narrowed(matrix: Block) -> Block:
    """With int32 indices, which save a third of its memory."""
    matrix.sort_indices()
    return scipy.sparse.csr_array(
        (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape
    )
