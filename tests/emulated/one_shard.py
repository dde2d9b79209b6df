"""What each rank of test_shards.py does on its pretend device: `python -m tests.emulated.one_shard FOLDER`.

gloo carries the bytes. Like a group that has only NCCL, this one refuses any tensor on the host.
"""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

from ..sharding.cases import awkward, fitted, grown, rows_of
from . import emulator

emulator.install()

from . import pretend  # noqa: E402

MODELS = ("s-bgcn-t-k", "s-bgat-t-k", "gatv2", "gcn-bbgdc", "renormalized", "arm by pair", "sage")


@contextlib.contextmanager
def only_nccl():
    def on_the_device(collective):
        def checked(*arguments, **options):
            assert all(one.is_cuda for one in arguments if isinstance(one, torch.Tensor))
            return collective(*arguments, **options)

        return checked

    collectives = {
        name: on_the_device(getattr(dist, name)) for name in ("all_reduce", "broadcast", "all_to_all_single")
    }
    with mock.patch.multiple(dist, get_backend=lambda: "nccl", **collectives):
        yield


def main(folder):
    dist.init_process_group("gloo")
    outcomes = {}
    with pretend.device(), pretend.counting() as counts, only_nccl():
        for name in MODELS:
            model = fitted(name, folder / "awkward", shard=True, device="cuda")
            results = [
                model.predict(data, seed=1, shard=True) for data in (folder / "awkward", grown(awkward()))
            ]
            assert results[0].probs.is_cuda
            results[0].save(folder / "parts")
            outcomes[name] = list(map(rows_of, results))
    assert counts.launches
    torch.save(outcomes, folder / f"outcomes-{dist.get_rank()}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
