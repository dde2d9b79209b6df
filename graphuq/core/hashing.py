"""A hash of tensors, which stored formats hold."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor


def hash_tensors(tensors: Iterable[Tensor], preface: str = "") -> str:
    digest = hashlib.sha256(preface.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
