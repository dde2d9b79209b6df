"""A command as one of the ranks that torchrun started."""

import contextlib
import io
from collections.abc import Iterator

import torch.distributed as dist

from ..core.checks import check_device
from ..core.ranks import Ranks, join_ranks


@contextlib.contextmanager
def as_a_rank(device: str, shard: bool = False) -> Iterator[Ranks]:
    """Joins the others, if torchrun launched this. Only rank 0 is heard, until an error ends the command."""
    ranks = join_ranks(shard or dist.is_torchelastic_launched(), check_device(device))
    with contextlib.ExitStack() as silence:
        if ranks.rank:
            silence.enter_context(contextlib.redirect_stdout(io.StringIO()))
            silence.enter_context(contextlib.redirect_stderr(io.StringIO()))
        try:
            yield ranks
        except RuntimeError as error:  # gloo's errors have no type of their own
            if ranks.size > 1 and (isinstance(error, dist.DistError) or "gloo" in str(error)):
                raise ConnectionError(f"lost touch with another rank: {str(error).splitlines()[0]}") from None
            raise
