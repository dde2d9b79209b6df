"""Every public name has a docstring that names its arguments, and an example that runs."""

import doctest
import importlib
import inspect
import re
import socket

import pytest
import torch

import graphuq as gq

SUBMODULES = ("calibration", "data", "diagnostics", "nn", "ops", "plots", "scores")
MODULES = [gq, *(importlib.import_module(f"graphuq.{name}") for name in SUBMODULES)]

# No page presents these methods: torch documents the first two, and the others serve the package.
UNPRESENTED = {
    "extra_repr",
    "reset_parameters",
    *(f"Model.{name}" for name in ("inputs", "aligned", "calibrate", "embed", "probe", "keep_survey")),
}


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("graphuq.")


def methods(owner):
    """The public ones that graphuq defines, inherited ones included."""
    for name, method in inspect.getmembers(owner, inspect.isroutine):
        if is_ours(method) and name[0] != "_" and not {name, f"{owner.__name__}.{name}"} & UNPRESENTED:
            yield f"{owner.__name__}.{name}", method


def public_names():
    """Each function and class under the first name that it has."""
    found = {}
    for module in MODULES:
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                found.setdefault(value, f"{module.__name__}.{name}")
            for path, method in methods(value) if inspect.isclass(value) else ():
                found.setdefault(method, f"{module.__name__}.{path}")
    return {name: value for value, name in found.items()}


PUBLIC = public_names()


def docstring(value):
    """Its own: `inspect.getdoc` would settle for torch's."""
    return inspect.cleandoc(value.__doc__ or "")


def undocumented(value):
    """The arguments that lack an entry, `name: ...` or `name, other: ...`. A class inherits its bases'."""
    owners = [value, *(base for base in getattr(value, "__mro__", ()) if is_ours(base))]
    entries = re.findall(r"^ {4}([\w*]+(?:,\s+[\w*]+)*):", "\n".join(map(docstring, owners)), re.MULTILINE)
    named = {"self", *re.findall(r"\w+", " ".join(entries))}
    return [name for name in inspect.signature(value).parameters if name[0] != "_" and name not in named]


def test_methods_are_found():
    assert {"graphuq.Model.predict", "graphuq.Dataset.save", "graphuq.nn.GCNConv.forward"} <= PUBLIC.keys()
    assert "graphuq.Model.state_dict" not in PUBLIC


def test_a_mention_in_passing_is_no_entry():
    def function(x, low, high, *rest, seed):
        """Takes a seed: any.

        Args:
            low, high: the bounds of x.
            *rest: more.
        """

    assert undocumented(function) == ["x", "seed"]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_named(name):
    assert docstring(PUBLIC[name]) and not undocumented(PUBLIC[name])


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs_offline_and_leaves_no_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHUQ_DATA", raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("the example downloads"))
    names, report = {"torch": torch, "gq": gq}, []
    test = doctest.DocTestParser().get_doctest(docstring(PUBLIC[name]), names, name, None, None)
    assert any(not example.options.get(doctest.SKIP) for example in test.examples), "there is no example"
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append).failed, "".join(report)
    assert not list(tmp_path.iterdir())
