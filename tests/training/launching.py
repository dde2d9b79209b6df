"""Real ranks, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
PATIENCE = 600  # seconds, after which a rank is taken to hang


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def launch(module, folder, size, *arguments):
    """Each rank's status. It is done without torchrun, which would itself end those that outlive another."""
    group = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": str(size)}
    processes = []
    try:
        for rank in range(size):
            with (folder / f"{rank}.out").open("w") as out, (folder / f"{rank}.err").open("w") as err:
                words = [sys.executable, "-Wignore", "-m", module, folder, *arguments]
                environment = os.environ | group | {"RANK": str(rank)}
                processes.append(subprocess.Popen(words, cwd=ROOT, env=environment, stdout=out, stderr=err))
        return [process.wait(PATIENCE) for process in processes]
    finally:
        for process in processes:
            process.kill()


def said(folder, size):
    """What each rank wrote to stdout, and what to stderr."""
    return ([(folder / f"{rank}.{kind}").read_text() for rank in range(size)] for kind in ("out", "err"))


def torchrun(size, *words):
    """A graphuq command."""
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}"]
    launcher += ["--local-addr=127.0.0.1", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    words = [*launcher, "-m", "graphuq", *words]
    return subprocess.run(words, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=PATIENCE)
