"""torch announces once per process that CSR tensors are in beta, and once that it does not check them.

Importing this spends both notices. Silencing them where they arise would change the process's warning
filters, which threads cannot do safely.
"""

import warnings

import torch

with warnings.catch_warnings(action="ignore", category=UserWarning), torch.device("cpu"):
    torch.sparse_csr_tensor([0, 1], [0], [1.0])
