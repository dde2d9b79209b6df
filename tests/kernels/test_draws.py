"""The generator's bits, on every back end: `edge_mask` and `draw_sum` against Python integers."""

import pytest
import torch
from hypothesis import strategies as st

from graphuq_kernels import reference, spec
from graphuq_kernels.reference.draws import levels

from . import inputs
from .inputs import cases, fuzz, make_mask

LEVELS = 2**23
LAST_NODE = 2**31 - 1

# A change to any of these changes every seeded result: (source, target, key, level).
GOLDEN = [
    (0, 0, {"seed": 0}, 138767),
    (1, 0, {"seed": 0}, 1942130),
    (0, 1, {"seed": 0}, 3720580),
    (0, 1, {"seed": 1}, 1377121),
    (0, 1, {"seed": -1}, 4485120),
    (2, 3, {"seed": 2**63 - 1, "stream": 1}, 3143360),
    (2, 3, {"seed": -(2**63), "stream": 2**63 - 1}, 4171086),
    (2, 3, {"seed": 42, "first_sample": 499}, 4843498),
    (2, 3, {"seed": 42, "first_block": 7}, 2250913),
    (2, 3, {"seed": 42, "antithetic": True}, 6107501),
    (2, 3, {"seed": 42, "share": spec.SHARE_PAIR}, 8142051),
    (2, 3, {"seed": 42, "share": spec.SHARE_SOURCE}, 4908034),
    (LAST_NODE, LAST_NODE - 1, {"seed": 42}, 4936467),
]


def mix32(word):
    word %= 2**32
    word = (word ^ word >> 16) * 0x7FEB352D % 2**32
    word = (word ^ word >> 15) * 0x846CA68B % 2**32
    return word ^ word >> 16


def mix64(word):
    word %= 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def plain_level(source, target, mask, block=0):
    """The generator again, with nothing taken from the package."""
    golden = 0x9E3779B97F4A7C15
    stream = (mask.stream + (0 if mask.clock is None else mask.clock.item() * mask.clock_step)) % 2**63
    state = mix64(mix64(mask.seed.item() + golden) + stream)
    high, low = divmod(state, 2**32)
    source, target = source + mask.first_source, target + mask.first_target
    target_term = {
        spec.SHARE_EDGE: mix32(target ^ high),
        spec.SHARE_PAIR: mix32(target ^ low),
        spec.SHARE_SOURCE: 0,
    }[mask.share]
    code = mix32(source ^ low) + target_term + mix64(state + golden)
    salt = mask.first_sample * 0xC13FA9A9 + (mask.first_block + block * mask.block_step) * 0x91E10DA5
    level = mix32(code + salt) >> 9
    return LEVELS - 1 - level if mask.antithetic else level


def ids(*nodes):
    return torch.tensor(nodes, dtype=torch.int32)


def check(backend, edges=70, nodes=9, **mask):
    source, target = torch.randint(nodes, (2, edges), dtype=torch.int32)
    mask = make_mask(**mask)
    ends = zip(source.tolist(), target.tolist(), strict=True)
    level = [[plain_level(*edge, mask, block) for block in range(mask.blocks)] for edge in ends]
    uniform = (torch.tensor(level, dtype=torch.float64).view(edges, mask.blocks) + 0.5) / LEVELS
    is_loop = source.long() + mask.first_source == target.long() + mask.first_target
    kept = (uniform > mask.drop) | (is_loop & mask.keep_loops)[:, None]
    torch.testing.assert_close(backend.edge_mask(source, target, mask), kept)
    torch.testing.assert_close(backend.draw_sum(source, target, mask), (uniform - 0.5).sum(), rtol=0, atol=0)


def test_mix64_is_splitmix64():
    assert mix64(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # its first output from a state of 0


@pytest.mark.parametrize(("source", "target", "key", "level"), GOLDEN, ids=map(str, range(len(GOLDEN))))
def test_golden_vectors(any_backend, source, target, key, level):
    edge, uniform = (ids(source), ids(target)), (level + 0.5) / LEVELS
    assert plain_level(source, target, make_mask(**key)) == level
    assert any_backend.draw_sum(*edge, make_mask(**key)).item() == uniform - 0.5
    # A rate rounded to float32 could not tell these two apart.
    assert any_backend.edge_mask(*edge, make_mask(uniform - 1e-12, **key)).item()
    assert not any_backend.edge_mask(*edge, make_mask(uniform, **key)).item()


def test_the_sample_axis_counts_on_from_first_sample():
    along_axis = levels(ids(3), ids(4), make_mask(first_sample=5), samples=3)
    assert along_axis.flatten().tolist() == [plain_level(3, 4, make_mask(first_sample=m)) for m in (5, 6, 7)]


@cases(
    *({"edges": edges} for edges in (0, 1, 15, 16, 17, 1025)),
    *({"blocks": blocks} for blocks in (2, 3, 16, 17, 130)),
    *({"seed": seed} for seed in (0, 1, -1, 2**32, 2**63 - 1, -(2**63))),
    *({"stream": stream} for stream in (1, 2**31, 2**32, 2**63 - 1)),
    *({"first_sample": sample} for sample in (1, 2**31, 2**32 + 1)),
    *({"share": share, "nodes": LAST_NODE} for share in inputs.SHARES),
    {"blocks": 3, "first_block": 5, "block_step": 4},
    {"antithetic": True},
    {"on_device": True},
    {"clock": 5, "clock_step": 1},
    {"clock": 100_000, "clock_step": 2**63 - 1, "stream": 2**63 - 1},
    {"keep_loops": True, "blocks": 2},
    {"keep_loops": True, "drop": 1.0},
    {"drop": 0.0},
    {"drop": 1.0, "rescale": True},
    {"temperature": 0.67},
    {"transposed": True},  # which concerns a Csr only
)
def test_cases(any_backend, case):
    check(any_backend, **case)


def test_random_cases(any_backend):
    options = {
        "edges": st.integers(1, 100),
        "nodes": st.sampled_from([9, 1000, LAST_NODE]),
        "blocks": st.integers(1, 9),
        "drop": inputs.DROPS,
        "keep_loops": st.booleans(),
    }
    fuzz(any_backend, check, st.fixed_dictionaries(inputs.KEYS | inputs.CLOCKS | inputs.SHARING | options))


def test_thread_counts(threaded):
    arguments = *torch.randint(50_000, (2, 400_003), dtype=torch.int32), make_mask(blocks=3)
    assert torch.equal(threaded.edge_mask(*arguments), reference.edge_mask(*arguments))
    assert threaded.draw_sum(*arguments) == reference.draw_sum(*arguments)


def test_draw_sum_outgrows_32_bits(any_backend):
    source, target, key, level = max(GOLDEN, key=lambda vector: vector[-1])
    total = any_backend.draw_sum(ids(source).repeat(5000), ids(target).repeat(5000), make_mask(**key))
    assert total.item() == 5000 * ((level + 0.5) / LEVELS - 0.5)
