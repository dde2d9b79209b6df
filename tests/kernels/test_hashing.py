"""`checksum` against Python's own integers. Saved models hold its values."""

import pytest
import torch

from graphuq_kernels import reference

from .test_draws import mix64


def random_words(count):
    return torch.randint(-(2**31), 2**31, (count,), dtype=torch.int32)


@pytest.mark.parametrize("count", [0, 1, 17, 2048, 5003])
def test_cases(any_backend, count):
    words = random_words(count + 1)[1:]  # and so not aligned
    terms = (mix64(word % 2**32 + place * 0x9E3779B97F4A7C15) for place, word in enumerate(words.tolist(), 1))
    total = any_backend.checksum(words)
    assert total.dtype == torch.int64 and total.item() % 2**64 == sum(terms) % 2**64
    assert (
        any_backend.checksum(words[: count // 3]) + any_backend.checksum(words[count // 3 :], count // 3)
        == total
    )


def test_thread_counts(threaded):
    words = random_words(1_000_003)
    assert threaded.checksum(words) == reference.checksum(words)
