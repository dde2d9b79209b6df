"""One pass that counts a range's edges by their window of sources, and one that deals them out."""

import numpy as np

from .._numba import compiled


@compiled
def _window(starts: np.ndarray, source: int, guess: int) -> int:
    """Sources are mostly sorted within a row, so the last one's window is a good guess."""
    if starts[guess] <= source < starts[guess + 1]:
        return guess
    return int(np.searchsorted(starts, source, side="right")) - 1


@compiled
def cut(
    offsets: np.ndarray, columns: np.ndarray, weights: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each window's offsets; the columns and weights, window after window; and which nodes are sources."""
    rows, windows = len(offsets) - 1, len(starts) - 1
    own_offsets, is_source = np.zeros((windows, rows + 1), np.int64), np.zeros(starts[-1], np.bool_)
    counts, window = np.zeros(windows, np.int64), 0
    for row in range(rows):
        for source in columns[offsets[row] : offsets[row + 1]]:
            window = _window(starts, source, window)
            counts[window] += 1
            is_source[source] = True
        own_offsets[:, row + 1] = counts

    own_columns, own_weights, places = (
        np.empty_like(columns),
        np.empty_like(weights),
        counts.cumsum() - counts,
    )
    for edge, source in enumerate(columns):
        window = _window(starts, source, window)
        own_columns[places[window]] = source - starts[window]
        if len(weights):
            own_weights[places[window]] = weights[edge]
        places[window] += 1
    return own_offsets, own_columns, own_weights, is_source
