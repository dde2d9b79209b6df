"""Stopping a fit, and comparing what fits end with."""

import contextlib
from unittest import mock

from torch.testing import assert_close

from graphuq.training.checkpoint import Checkpoint


class Stopped(Exception):
    pass


@contextlib.contextmanager
def after_writes(count, act=None):
    """Stops a fit, or else acts, once it has written its checkpoint so often."""
    save, writes = Checkpoint.save, []

    def save_and_stop(*arguments):
        save(*arguments)
        writes.append(None)
        if len(writes) == count:
            if act is None:
                raise Stopped
            act()

    with mock.patch.object(Checkpoint, "save", save_and_stop), contextlib.suppress(Stopped):
        yield writes


def assert_same_model(one, other):
    assert_close(one.state_dict(), other.state_dict(), atol=0, rtol=0)
    assert (one.epoch, one.history, one.calibration) == (other.epoch, other.history, other.calibration)
