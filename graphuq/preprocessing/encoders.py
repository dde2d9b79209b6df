"""For each kind of column, from its parsed values to features. An encoder's fields are plain JSON values."""

from __future__ import annotations

import math
import unicodedata
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from ..data.columns.cells import as_keys
from ..data.words import WORD

Block = Any  # float32 [rows, width]: a NumPy array or a SciPy CSR array

_FEWEST = 2  # nodes that have a category, an item or a word. One node's own tells nothing of others
_MOST_TEXTS = 100_000  # that a vocabulary is chosen from
_ALL_NEW = 100  # rows, none with a known category, that suggest the column was recoded
_DAY = 86_400


@dataclass(frozen=True)
class Encoder(ABC):
    most: ClassVar[int] = 0  # features of an indicator for each value. 0 for measurements, which are dense

    @classmethod
    @abstractmethod
    def fitted(cls, values: pa.Array, most: int) -> Self: ...

    @abstractmethod
    def names(self, column: str) -> list[str]: ...

    @abstractmethod
    def __call__(self, values: pa.Array) -> Block: ...

    def surprise(self, values: pa.Array) -> str | None:
        """What a later table has that the fitted one had not, and how it is taken."""
        return None


@dataclass(frozen=True)
class Numbers(Encoder):
    """A number or a vector. A blank becomes the median, beside an indicator if the fitted column had any."""

    medians: list[float]
    marks_blanks: bool

    @classmethod
    def fitted(cls, values: pa.Array, most: int) -> Self:
        parts = pd.DataFrame(cls.parts(values))
        return cls(parts.median().fillna(0).tolist(), bool(parts.isna().any(axis=None)))

    @staticmethod
    def parts(values: pa.Array) -> np.ndarray:
        flat = values.flatten() if pa.types.is_fixed_size_list(values.type) else values
        return np.asarray(flat, np.float32).reshape(len(values), -1)

    def part_names(self, column: str) -> list[str]:
        return [column] if len(self.medians) == 1 else [f"{column}[{i}]" for i in range(len(self.medians))]

    def names(self, column: str) -> list[str]:
        return self.part_names(column) + [f"{column} is blank"] * self.marks_blanks

    def __call__(self, values: pa.Array) -> Block:
        parts = self.parts(values)
        if np.isnan(parts).all():  # and so of no length
            parts = np.full((len(parts), len(self.medians)), np.nan, np.float32)
        if parts.shape[1] != len(self.medians):
            raise ValueError(
                f"it has {parts.shape[1]} numbers in a cell, and the model takes {len(self.medians)}"
            )
        is_blank = np.isnan(parts)
        filled = np.where(is_blank, np.array(self.medians, np.float32), parts)
        return np.column_stack([filled, is_blank.any(1)]) if self.marks_blanks else filled

    def surprise(self, values: pa.Array) -> str | None:
        blanks = 0 if self.marks_blanks else int(np.isnan(self.parts(values)).any(1).sum())
        return f"is blank for {blanks:,} of the nodes, which take the fitted median" if blanks else None


@dataclass(frozen=True)
class Dates(Numbers):
    """The day, and the place in the year, the week and the day as points on circles."""

    @staticmethod
    def parts(values: pa.Array) -> np.ndarray:
        days = np.asarray(values.cast(pa.int64()), np.float64) / _DAY
        turns = 2 * math.pi * np.stack([days / 365.2425 % 1, np.floor(days) % 7 / 7, days % 1], 1)
        return np.column_stack([days, np.sin(turns), np.cos(turns)]).astype(np.float32)

    def part_names(self, column: str) -> list[str]:
        cycles = ("time of year", "weekday", "time of day")
        return [column, *(f"{column}: {cycle} ({wave})" for wave in ("sine", "cosine") for cycle in cycles)]


@dataclass(frozen=True)
class Indicators(Encoder):
    noun: ClassVar[str]
    values: list[str]  # sorted
    rarer: int  # how many others the fitted column had

    def names(self, column: str) -> list[str]:
        return [f"{column}: {value}" for value in self.values]

    def places(self, values: pa.Array) -> np.ndarray:
        """Past the last for any other value."""
        found = pc.index_in(values, pa.array(self.values, values.type))
        return np.asarray(found.fill_null(len(self.values)))

    @classmethod
    def commonest(cls, counts: pd.Series, most: int) -> Self:
        kept = counts[counts >= _FEWEST].sort_index().nlargest(most)
        return cls(sorted(kept.index), len(counts) - len(kept))


@dataclass(frozen=True)
class Categories(Indicators):
    """A blank is a category too. Rare and new ones share a feature, if the fitted column had rare ones."""

    noun, most = "values", 1000

    @classmethod
    def fitted(cls, values: pa.Array, most: int) -> Self:
        return cls.commonest(_counts(_keys(values)), most - 1)

    def names(self, column: str) -> list[str]:
        names = [f"{column}: {value}" if value else f"{column} is blank" for value in self.values]
        return names + [f"{column} is rare"] * bool(self.rarer)

    def __call__(self, values: pa.Array) -> Block:
        width = len(self.values) + bool(self.rarer)
        return _indicators(self.places(_keys(values)), np.arange(len(values) + 1), width)

    def surprise(self, values: pa.Array) -> str | None:
        rows = np.flatnonzero(self.places(_keys(values)) == len(self.values))
        if not len(rows) or (self.rarer and len(rows) < max(len(values), _ALL_NEW)):
            return None
        taken = "count as rare" if self.rarer else "are in no category"
        example = values[rows[0]].as_py()
        news = f"has a new value, such as {example!r}," if example else "is blank or new"
        return f"{news} for {len(rows):,} of the nodes, which {taken}"


@dataclass(frozen=True)
class Items(Indicators):
    noun, most = "items", 10_000

    @classmethod
    def fitted(cls, values: pa.Array, most: int) -> Self:
        return cls.commonest(_counts(values.flatten()), most)

    def __call__(self, values: pa.Array) -> Block:
        offsets = np.asarray(values.offsets)
        return _indicators(self.places(values.flatten()), offsets - offsets[0], len(self.values))


@dataclass(frozen=True)
class Words(Indicators):
    """Whether a text has each word. The scaler weights them by rarity."""

    noun, most = "words", 20_000

    @classmethod
    def fitted(cls, values: pa.Array, most: int) -> Self:
        texts, counter = values[:: 1 + len(values) // _MOST_TEXTS].to_pylist(), _word_counter()
        if not any(map(WORD.search, texts)):
            return cls([], 0)
        counts = pd.Series(counter.fit_transform(texts).getnnz(0), counter.get_feature_names_out())
        return cls.commonest(counts[counts < len(texts)], most)

    def __call__(self, values: pa.Array) -> Block:
        return scipy.sparse.csr_array(_word_counter(self.values).transform(values.to_pylist()))


ENCODERS: dict[str, type[Encoder]] = {
    "number": Numbers,
    "yes/no": Numbers,
    "vector": Numbers,
    "duration": Numbers,
    "date": Dates,
    "category": Categories,
    "list": Items,
    "text": Words,
}


def _keys(categories: pa.Array) -> pa.Array:
    return as_keys(categories.dictionary).take(categories.indices)


def _counts(values: pa.Array) -> pd.Series:
    found = pc.value_counts(values)
    return pd.Series(found.field("counts"), found.field("values").to_pylist())


def _indicators(places: np.ndarray, offsets: np.ndarray, width: int) -> Block:
    ones = scipy.sparse.csr_array(
        (np.ones(len(places), bool), places, offsets), (len(offsets) - 1, width + 1)
    )[:, :width]
    ones.sum_duplicates()
    return ones.astype(np.float32)


def _word_counter(vocabulary: list[str] | None = None) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(
        preprocessor=_folded, token_pattern=WORD.pattern, vocabulary=vocabulary, binary=True, dtype=np.float32
    )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
