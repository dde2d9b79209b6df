"""What importing graphuq brings, and how its modules depend on each other."""

import ast
import graphlib
import importlib
import importlib.util
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphuq
import graphuq_kernels

PUBLIC = {
    "graphuq": "Dataset Graph Model Prediction accelerate calibration data diagnostics fit gkde_prior load "
    "load_model nn ops plots read_graph scores suggest synthetic_graph wrap write_report",
    "graphuq.calibration": "brier conformal_intervals conformal_scores conformal_sets conformal_threshold "
    "ece fit_temperature nll",
    "graphuq.data": "Dataset as_dataset convert describe digits leave_out load read_graph synthetic_graph",
    "graphuq.plots": "accuracy_kept error_curves ood_curves pavpu_curves reliability tsne_maps",
    "graphuq.scores": "energy gebm smooth",
    "graphuq.diagnostics": "pavpu total_variation",
    "graphuq.nn": "APPNP Dropout GATConv GATv2Conv GCN2Conv GCNConv GDCConv GINConv Propagate SAGEConv "
    "arm_loss kl_divergence monte_carlo",
    "graphuq.ops": "Uncertainty UncertaintyAccumulator aggregate attend bayes_risk dirichlet_kl "
    "dirichlet_uncertainty edge_mask teacher_kl",
}
# Each may import only those before it, directly or through any other module.
LAYERS = [
    "core",
    "graph",
    "ops",
    "nn",
    "data",
    "preprocessing",
    "backbones",
    "training",
    "methods",
    "survey",
    "review",
    "models",
    "evaluation",
    "reproduction",
    "cli",
]


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(getattr(module, public).__doc__ for public in module.__all__)


def test_no_other_module_lists_names():
    files = [
        path for package in (graphuq, graphuq_kernels) for path in Path(package.__file__).parent.rglob("*.py")
    ]
    listing = {path for path in files if "\n__all__ =" in path.read_text(encoding="utf-8")}
    assert listing == {Path(importlib.import_module(name).__file__) for name in PUBLIC}


def test_the_first_releases_paths_still_import():
    from graphuq.gkde import gkde_prior

    from graphuq.graph import Graph
    from graphuq.training import fit

    assert (gkde_prior, Graph, fit) == (graphuq.gkde_prior, graphuq.Graph, graphuq.fit)


def test_plots_are_imported_on_first_use(monkeypatch):
    monkeypatch.delitem(vars(graphuq), "plots", raising=False)
    assert graphuq.plots is sys.modules["graphuq.plots"] and not hasattr(graphuq, "plot")


def imported_by(path, package):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def imports_of(package):
    """From each top-level module or subpackage to the full names that it imports."""
    root, imports = Path(package.__file__).parent, {}
    for path in root.rglob("*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        imports.setdefault(parts[0], set()).update(imported_by(path, ".".join((root.name, *parts[:-1]))))
    return imports


def test_imports_point_one_way():
    needs = {
        part: {name.split(".")[1] for name in names if name.startswith("graphuq.")} - {part}
        for part, names in imports_of(graphuq).items()
    }
    assert set(LAYERS) <= set(needs) and "ops" in needs["nn"]
    for lower, upper in itertools.pairwise(LAYERS):
        needs[upper].add(lower)
    graphlib.TopologicalSorter(needs).prepare()  # raises on a cycle


def test_kernels_know_no_graphuq_and_graphuq_never_runs_the_reference():
    for package, barred in ((graphuq_kernels, "graphuq."), (graphuq, "graphuq_kernels.reference.")):
        names = set().union(*imports_of(package).values())
        assert not [name for name in names if f"{name}.".startswith(barred)]


FRESH_PROCESS = """
import os, signal, sys
import torch, graphuq as gq

torch.set_num_threads(2)
graph, x = gq.Graph(torch.randint(1000, (2, 200_000))), torch.randn(1000, 16)
expected = gq.ops.aggregate(graph, x, drop=0.5, seed=1).numpy()
print(sorted({"pandas", "sklearn", "matplotlib", "numba", "triton", "torch._dynamo"} & set(sys.modules)))

if os.fork() == 0:
    signal.alarm(120)
    os._exit(int((gq.ops.aggregate(graph, x, drop=0.5, seed=1).numpy() != expected).any()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.slow
def test_a_fit_and_a_load_leave_torchs_compiler_alone(tmp_path):
    program = """
import sys, graphuq as gq
data = gq.synthetic_graph(300, 2000, 8, 3)
for name in "auto", "blend":
    gq.fit(data, name, seed=0, epochs=2).save(name)
    gq.load_model(name).predict(data)
print("torch._dynamo" in sys.modules)
"""
    process = python("-c", program, cwd=tmp_path)
    assert process.stdout == "False\n", process.stderr


@pytest.mark.slow
def test_a_first_call_imports_nothing_heavy_and_a_forked_child_does_not_hang(tmp_path):
    process = python("-c", FRESH_PROCESS, cwd=tmp_path)
    assert process.stdout.split("\n") == ["[]", "0", ""], process.stderr


@pytest.mark.slow
def test_a_missing_native_library_is_a_loud_error(tmp_path):
    kernels = Path(graphuq_kernels.__file__).parent
    shutil.copytree(kernels, tmp_path / kernels.name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    call = python(
        "-c", "import torch, graphuq; graphuq.ops.aggregate([[0], [1]], torch.eye(2))", cwd=tmp_path
    )
    assert "ImportError: graphuq's native library did not load" in call.stderr
    info = python("-m", "graphuq", "info", cwd=tmp_path)
    assert info.returncode == 1 and info.stderr.startswith("graphuq: graphuq's native library did not load")
