"""Runs a `graphuq` command, then prints the process's peak in bytes as the last line.

python -m benchmarks.command THREADS fit ...
"""

import sys

import torch

from graphuq.cli import app

from .resident import kernel_bytes

if __name__ == "__main__":
    threads, *arguments = sys.argv[1:]
    torch.set_num_threads(int(threads))
    app(arguments, standalone_mode=False)
    print(kernel_bytes("VmHWM"))
