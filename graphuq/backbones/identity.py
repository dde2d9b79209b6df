"""How a file that holds no code tells a user's module from another: by its outline, and by an answer."""

import inspect
from collections import defaultdict

import torch

from ..core.copying import snapshot
from ..nn.modes import predicting, seeded

Outline = dict[str, str]

_EDGES = [[0, 1, 1, 2, 3], [1, 0, 2, 3, 0]]
_MOST_ANSWERS = 32


def outline(module: torch.nn.Module) -> Outline:
    """Each part's class, plain attributes, functions and shapes, and which weights are tied."""
    names = defaultdict(list)
    for name, weight in module.named_parameters(remove_duplicate=False):
        names[weight].append(name)
    ties = "; ".join(" = ".join(tied) for tied in names.values() if len(tied) > 1)
    facts = {"the number of parts": str(len(list(module.modules()))), "the tying of weights": ties or "none"}
    for path, part in module.named_modules(prefix="module"):
        facts[path] = type(part).__name__
        for name, value in vars(part).items():
            if name.startswith("_") or name == "training":
                continue
            if isinstance(value, int | float | str):
                facts[f"{path}.{name}"] = str(value)
            elif inspect.isfunction(value) or inspect.isbuiltin(value):
                facts[f"{path}.{name}"] = value.__name__
    return facts | {name: str(list(own.shape)) for name, own in module.state_dict(prefix="module.").items()}


def answer(module: torch.nn.Module, inputs: int) -> list[float]:
    """Its output on one small graph, or nothing if it cannot take that graph. A copy runs, on the CPU."""
    cpu = torch.device("cpu")
    x = torch.arange(4 * inputs, dtype=torch.float32, device=cpu).sin().abs().view(4, inputs)
    try:
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            own = snapshot(module).to(cpu, torch.float32)
            with predicting(own, sample=False), seeded(0, cpu):
                out = own(x, torch.tensor(_EDGES, device=cpu)).flatten()[:_MOST_ANSWERS]
    except Exception:  # such as from a module with a weight for each node of its own graph
        return []
    return out.tolist() if out.isfinite().all() else []


def are_alike(answer: list[float], other: list[float]) -> bool:
    """To the rounding of another machine. One that is missing agrees with any."""
    tolerance = 1e-3 * max(map(abs, answer), default=0)
    return all(abs(one - two) <= tolerance for one, two in zip(answer, other, strict=False))
