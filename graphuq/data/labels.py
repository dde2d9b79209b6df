"""A node table's labels, and the signs that a column is not what it was taken for."""

import unicodedata
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ..core.notices import warn
from .columns.cells import is_present
from .limits import LIMITS
from .names import Name, key_of, listing
from .options import Options
from .table import Table, how_to_name

_PLACEHOLDERS = {
    *(
        "unknown",
        "unk",
        "unlabelled",
        "unlabeled",
        "unclassified",
        "unassigned",
        "undefined",
        "missing",
        "pending",
    ),
    *("tbd", "todo", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", "--", "-1", "-1.0"),
}
_FEWEST_TO_TELL = 10  # labels
_NO_LABELS_YET = ". To choose the first nodes to label, see suggest, and read_graph's require_labels"


def read_labels(table: Table, column: str | None, options: Options) -> tuple[np.ndarray, tuple[Name, ...]]:
    """Each row's class, or −1, and the classes' names."""
    if column is None:
        return np.full(len(table.frame), -1), ()
    labels, names = _cleared(table, column, options)
    if options.needs_labels and not names:
        raise table.error(
            f"column {column!r} has no labels, and at least two classes are needed{_NO_LABELS_YET}"
        )
    if options.needs_labels and len(names) == 1:
        raise table.error(
            f"{column!r} is {names[0]!r} here and in every labelled row: a single class is too few",
            int(labels.argmax()),
        )
    remedy = f"name the column of classes, one of {listing(table.frame, 20)}, {how_to_name('label')}"
    if len(names) > LIMITS["classes"]:
        limit = f"the limit is {LIMITS['classes']:,}"
        raise table.error(f"column {column!r} has {len(names):,} classes, and {limit}: {remedy}")
    counts = np.bincount(labels[labels >= 0], minlength=len(names))
    if not options.earlier and counts.sum() >= _FEWEST_TO_TELL and 2 * (counts == 1).sum() > counts.sum():
        size = f"{len(names):,} classes in {counts.sum():,} rows"
        warn(f"{table.origin}: column {column!r} has {size}, so it seems to hold no classes. If so, {remedy}")
    _warn_of_names(table, labels, names, counts, is_new=not options.earlier)
    return labels, names


def _cleared(table: Table, column: str, options: Options) -> tuple[np.ndarray, tuple[Name, ...]]:
    """Without the labels that stand for none."""
    labels, names = table.numbered(column)
    cleared = {key_of(name).casefold() for name in options.get("unlabelled") or ()}
    is_kept = np.array([key_of(name).casefold() not in cleared for name in names], bool)
    if "unlabelled" in options.given and (absent := cleared - {key_of(name).casefold() for name in names}):
        warn(f"{table.origin}: no label is {listing(sorted(absent))}. The labels are {listing(names, 20)}")
    numbers = np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1)
    return numbers[labels], tuple(name for name, kept in zip(names, is_kept, strict=True) if kept)


def _warn_of_names(
    table: Table, labels: np.ndarray, names: tuple[Name, ...], counts: np.ndarray, is_new: bool
) -> None:
    alike: dict[str, Name] = {}
    is_signed = set(map(key_of, names)) <= {"-1", "0", "1", "-1.0", "0.0", "1.0"} and len(names) == 2
    for number, name in enumerate(names):
        loose = unicodedata.normalize("NFKC", key_of(name)).casefold()
        if is_new and loose in _PLACEHOLDERS and not is_signed:
            warn(
                f"{table.origin}: {name!r} is taken for a class, of {counts[number]:,} of the "
                f"{counts.sum():,} labels. If it means that a node has no label, say so with --unlabelled "
                f"{key_of(name)} (in Python, unlabelled=)"
            )
        if (other := alike.setdefault(loose.removesuffix(".0").rstrip("."), name)) != name:
            where = table.where(int((labels == number).argmax()))
            warn(f"{table.origin}, {where}: {name!r} and {other!r} are two classes")


def warn_of_leaks(
    origin: str, columns: Mapping[str, pa.Array], kinds: Mapping[str, str], labels: np.ndarray
) -> None:
    """A column that was filled in with the label flatters a model, and says nothing of other nodes."""
    is_labelled = labels >= 0
    for name in (name for name in kinds if name in columns and is_labelled.sum() >= _FEWEST_TO_TELL):
        is_filled, doubt = is_present(columns[name]), None
        if (~is_labelled).sum() >= _FEWEST_TO_TELL and is_filled.any() and not is_filled[~is_labelled].any():
            doubt = "is blank wherever the label is" if is_filled[is_labelled].mean() > 0.5 else None
        if kinds[name] == "category":
            codes = np.asarray(columns[name].indices)[is_labelled].astype(np.int64)
            pairs = len(np.unique(codes * (labels.max() + 1) + labels[is_labelled]))
            doubt = "repeats the label" if pairs == len(np.unique(codes)) == labels.max() + 1 > 1 else doubt
        if doubt:
            warn(
                f"{origin}: column {name!r} {doubt}. If it is known only once the label is, leave it out "
                f"{how_to_name('ignore')}"
            )
