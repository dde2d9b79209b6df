"""The `graphuq` command."""

import gc
import signal
import sys
import warnings

import torch
import typer

from .datasets import convert, generate
from .demo import demo
from .encoding import print_in_any_encoding
from .evaluate import evaluate
from .fit import fit
from .info import info
from .predict import predict
from .report import report
from .reproduce import reproduce
from .suggest import suggest

app = typer.Typer(
    help="Graph neural networks that know when they are unsure.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, fit, predict, report, suggest, evaluate, reproduce, convert, generate, info):
    app.command()(command)


def main() -> None:
    gc.set_threshold(*gc.get_threshold()[:2], 100)  # full collections would take a seventh of a short run
    print_in_any_encoding()
    warnings.formatwarning = lambda message, *_, **__: f"graphuq: warning: {message}\n"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that drafts are removed
    try:
        app(prog_name="graphuq")
    except (ValueError, TypeError, OSError, ImportError, FloatingPointError, MemoryError) as error:
        sys.exit(f"graphuq: {str(error) or type(error).__name__}")
    except RuntimeError as error:  # torch's CPU allocator has no error type of its own
        if not (isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)):
            raise
        sys.exit(f"graphuq: out of memory: {str(error).splitlines()[0]}")
