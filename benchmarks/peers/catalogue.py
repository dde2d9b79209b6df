"""The peers that run tuned torch's models, each on its own sparse product."""

import torch

from .dgl import DglMatrix
from .engines import BAGS, CSR, Engine, by_bags, by_csr, by_hidden_csr, by_torch_scatter, by_torch_sparse
from .pyg_csr import PygMatrix


def engines(device: torch.device) -> dict[str, Engine]:
    """By peer. Those that may choose take `embedding_bag` on the CPU and cuSPARSE on a GPU."""
    on_cpu = device.type == "cpu"
    return {
        "tuned_torch": CSR,
        "embedding_bag": BAGS,
        "compacted": Engine(by_bags if on_cpu else by_csr, compacts_from=0),
        # On the CPU, Inductor's own generator takes twice as long as `torch.rand`.
        "compiled": Engine(by_bags if on_cpu else by_hidden_csr, compile_options={"fallback_random": on_cpu}),
        "torch_sparse": Engine(by_torch_sparse, torch.int64, compacts_from=8),
        "torch_scatter": Engine(by_torch_scatter, torch.int64, compacts_from=2),
        "pyg_csr": Engine(library=PygMatrix),
        "dgl": Engine(library=DglMatrix),
    }
