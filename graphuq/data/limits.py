"""How large a file may be. Each limit is checked before the memory that it guards is allocated."""

MAX_SIZE = 2**31 - 1  # the kernels hold node and feature ids as int32
LIMITS = {
    "bytes of text": 2**30,
    "cells": 250_000_000,
    "columns": 20_000,
    "matrix entries": MAX_SIZE,
    "features": 2**24,
    "classes": 10_000,
}
UNPACKS_FREELY = 2**27  # bytes
MAX_COMPRESSION = 500  # a real bag of words, written out with its zeros, reaches a few hundred


def check_size(count: int, what: str) -> None:
    if not 0 < count <= MAX_SIZE:
        raise ValueError(f"it has {count:,} {what}, and graphuq takes 1 to {MAX_SIZE:,}")


def check_limit(count: int, what: str) -> None:
    if count > LIMITS[what]:
        raise ValueError(f"it has more than the {LIMITS[what]:,} {what} that graphuq takes")


def check_unpacked(unpacked: int, packed: int) -> None:
    if unpacked > max(UNPACKS_FREELY, MAX_COMPRESSION * packed):
        raise ValueError(
            f"it unpacks to over {MAX_COMPRESSION} times its size. If it is real data, save it uncompressed"
        )
