"""Compiles the Triton kernels for GPUs that need not be there, and prints what came out as JSON.

The real launchers run on CPU tensors and the real JIT specialises their arguments. Only the driver is
a stand-in, and the step that would start a kernel is left out. Run it without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from graphuq_kernels import gpu, spec
from graphuq_kernels.gpu.opinion import CLASS_TILES
from graphuq_kernels.gpu.tiles import STEPS

ARCHITECTURES = (80, 90)
NODES = 300
SHORT, MEDIUM, LONG = (least + 4 for least in sorted(STEPS))  # mean degrees; each graph has a cut

HARD = spec.Mask(torch.tensor(1), 0.5)
RELAXED = HARD._replace(drop=torch.tensor(0.5, dtype=torch.float64), temperature=0.67)
CLOCK = {"clock": torch.tensor(1), "clock_step": 2**62 + 1}
ANOTHER_STEP = {"stream": 2**63 - 1, "first_sample": 2**31 + 1, "first_block": 1, "drop": 0.1}
ALL_SWITCHES = dict.fromkeys(("keep_loops", "antithetic", "rescale", "transposed"), True)


def graph(degree, dtype=None, nodes=NODES):
    edges = nodes * degree
    weights = None if dtype is None else torch.empty(edges, dtype=spec.compute_dtype(dtype))
    return spec.Csr(torch.arange(nodes + 1) * degree, torch.zeros(edges, dtype=torch.int32), weights)


def aggregate(degree, width, mask, dtype=torch.float32, samples=1, nodes=NODES):
    csr = graph(degree, None if mask is None else dtype, nodes)
    gpu.aggregate(csr, torch.empty(nodes, 1, width, dtype=dtype).expand(-1, samples, -1), mask)


def gradient(kernel, degree, width, mask, dtype=torch.float32):
    x = torch.empty(NODES, 1, width, dtype=dtype)
    kernel(graph(degree, dtype), x, x, mask)


def attend(degree, heads, depth, mask, dtype=torch.float32):
    csr, x = graph(degree), torch.empty(NODES, heads, depth, dtype=dtype)
    score = torch.empty(NODES, heads, dtype=spec.compute_dtype(dtype))
    arguments = x, score, score, 0.2, mask and mask._replace(blocks=heads)
    gpu.attend_backward(csr, csr, *arguments, *gpu.attend(csr, *arguments), x)


def reduce(degree, width, mask, dtype=torch.float32):
    csr, x = graph(degree), torch.empty(NODES, 1, width, dtype=dtype)
    gpu.aggregate_mean(csr, x, mask)
    gpu.max_backward(csr, x, gpu.aggregate_max(csr, x, mask, True)[0], x, mask)


def attend_dynamic(degree, heads, depth, mask, dtype=torch.float32):
    csr, x = graph(degree), torch.empty(NODES, heads, depth, dtype=dtype)
    att, mask = (
        torch.empty(heads, depth, dtype=spec.compute_dtype(dtype)),
        mask and mask._replace(blocks=heads),
    )
    arguments = x, x, att, 0.2, mask, mask
    gpu.attend_dynamic_backward(csr, csr, *arguments, *gpu.attend_dynamic(csr, *arguments), x)


def dropout(samples, width, dtype, relu):
    x = torch.empty(NODES, samples, width, dtype=dtype)
    gpu.dropout(x, HARD, x if relu else None)


def draw(kernel, blocks):
    ends = torch.zeros(NODES, dtype=torch.int32)
    kernel(ends, ends, HARD._replace(blocks=blocks))


def uncertainty(samples, classes, dtype=torch.float32, softmax=False):
    sums = torch.empty(NODES, classes + spec.NUM_MEASURES, dtype=torch.float64)
    gpu.accumulate_uncertainty(sums, torch.empty(NODES, samples, classes, dtype=dtype), softmax)


def loss(classes, dtype=torch.float32, targets=True):
    scores, labels = torch.empty(NODES, classes, dtype=dtype), torch.zeros(NODES, dtype=torch.int64)
    target = scores if targets else None
    gpu.dirichlet_loss(scores, labels, target, target, spec.LossWeights(1.0, 0.1, 0.5), targets)


def rate(quantity):
    gpu.kumaraswamy(torch.empty(2, dtype=torch.float64), quantity, 0.8, None if quantity else HARD, 1)


CASES = {
    **{f"aligned, degree {degree}": partial(aggregate, degree, 64, HARD) for degree in (SHORT, MEDIUM, LONG)},
    "aligned, unmasked": partial(aggregate, LONG, 256, None),
    "aligned, float16": partial(aggregate, LONG, 128, HARD._replace(blocks=8), torch.float16),
    "aligned, bfloat16": partial(aggregate, SHORT, 24, HARD, torch.bfloat16),
    "aligned, float64": partial(aggregate, MEDIUM, 64, RELAXED._replace(blocks=2), torch.float64),
    "another step": partial(aggregate, LONG, 64, HARD._replace(**ANOTHER_STEP)),
    "other switches": partial(aggregate, LONG, 64, HARD._replace(share=spec.SHARE_PAIR, **ALL_SWITCHES)),
    "a tile of a shard": partial(aggregate, LONG, 64, HARD._replace(first_source=5, first_target=2**30)),
    "another graph": partial(aggregate, LONG, 64, HARD, nodes=1024),
    "many narrow samples": partial(aggregate, SHORT, 7, HARD, samples=50),
    "a rate per sample": partial(
        aggregate, SHORT, 7, HARD._replace(drop=RELAXED.drop.repeat(50)), samples=50
    ),
    "a captured step": partial(aggregate, SHORT, 16, HARD._replace(**CLOCK)),
    "uneven blocks": partial(aggregate, LONG, 129, HARD._replace(blocks=2)),
    "a block per column": partial(aggregate, SHORT, 35, RELAXED._replace(blocks=35)),
    "relaxed backward": partial(gradient, gpu.relaxed_backward, LONG, 128, RELAXED._replace(blocks=2)),
    "relaxed backward, float64": partial(gradient, gpu.relaxed_backward, SHORT, 7, RELAXED, torch.float64),
    "weight gradient": partial(gradient, gpu.weight_gradient, SHORT, 64, HARD),
    "weight gradient, relaxed": partial(gradient, gpu.weight_gradient, LONG, 64, RELAXED, torch.float16),
    "weight gradient, unmasked": partial(gradient, gpu.weight_gradient, MEDIUM, 7, None, torch.float64),
    "attend": partial(attend, LONG, 8, 8, HARD),
    "attend, unmasked": partial(attend, SHORT, 1, 200, None, torch.bfloat16),
    "attend, float64": partial(attend, MEDIUM, 3, 5, HARD, torch.float64),
    "aligned, mean and max": partial(reduce, LONG, 64, HARD),
    "attend dynamic, aligned": partial(attend_dynamic, LONG, 8, 8, HARD),
    "attend dynamic, a wide head in float64": partial(attend_dynamic, SHORT, 1, 100, None, torch.float64),
    "dropout": partial(dropout, 1, 64, torch.float32, relu=True),
    "dropout, float16": partial(dropout, 50, 7, torch.float16, relu=False),
    "edge mask": partial(draw, gpu.edge_mask, 1),
    "draw sum": partial(draw, gpu.draw_sum, 40),
    **{f"uncertainty, {most} classes": partial(uncertainty, 50, most - 1) for most in CLASS_TILES},
    "uncertainty, float64": partial(uncertainty, 50, 7, torch.float64),
    "uncertainty, softmax": partial(uncertainty, 1, 1000, torch.float16, softmax=True),
    "checksum": partial(gpu.checksum, torch.empty(NODES, dtype=torch.int32)),
    **{f"rate, quantity {quantity}, float64": partial(rate, quantity) for quantity in range(3)},
    "loss": partial(loss, 7),
    "loss, float64": partial(loss, 300, torch.float64),
    "loss, labels alone": partial(loss, 200, targets=False),
}


class AbsentDriver:
    """Names its device after the architecture, so that the JIT keeps one cache for each."""

    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


def compile_launches(case, architecture):
    """The compiled kernels that `case` would have started."""
    triton.runtime.driver.set_active(AbsentDriver(architecture))
    run, binaries = JITFunction.run, []
    JITFunction.run = lambda *args, **kwargs: binaries.append(run(*args, **kwargs | {"warmup": True}))
    try:
        case()
    finally:
        JITFunction.run = run
    return binaries


def describe(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(binary.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
        )
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    instructions = re.findall(
        r"^\s*(?:@!?%\w+\s+)?([a-z]\w*(?:\.[\w:]+)+)\s", binary.asm["ptx"], re.MULTILINE
    )
    return {
        "kernel": binary.name,
        "hash": binary.hash,
        "registers": registers,
        "stack": stack,
        "instructions": sorted(set(instructions)),
    }


def declared_kernels():
    """Kernels, unlike device functions, are declared with arguments to leave unspecialised."""
    modules = (module for name, module in list(sys.modules.items()) if name.startswith(gpu.__name__))
    functions = (value for module in modules for value in vars(module).values())
    return sorted({f.__name__ for f in functions if isinstance(f, JITFunction) and f.do_not_specialize})


if __name__ == "__main__":
    builds = [
        {"case": name, "architecture": architecture, **describe(binary)}
        for architecture in ARCHITECTURES
        for name, case in CASES.items()
        for binary in compile_launches(case, architecture)
    ]
    json.dump({"declared": declared_kernels(), "builds": builds}, sys.stdout)
