"""Which GPU a rank takes. torch's view of the machine and of the group is made up here."""

import pytest
import torch
import torch.distributed as dist

from graphuq.core import ranks


def gpu(index):
    return torch.device("cuda", index)


@pytest.fixture
def machine(monkeypatch):
    """As rank 2 of 4 sees it under torchrun."""
    state = {"current": 0, "gpus": 4, "started": False}
    for name, value in (("WORLD_SIZE", "4"), ("LOCAL_RANK", "2")):
        monkeypatch.setenv(name, value)
    for owner, name, stand_in in (
        (ranks, "_gpu", None),
        (torch.cuda, "current_device", lambda: state["current"]),
        (torch.cuda, "device_count", lambda: state["gpus"]),
        (torch.cuda, "set_device", lambda index: state.update(current=index)),
        (dist, "is_initialized", lambda: state["started"]),
        (dist, "init_process_group", lambda backend: state.update(started=True)),
        (dist, "get_rank", lambda: 2),
        (dist, "get_world_size", lambda: 4),
    ):
        monkeypatch.setattr(owner, name, stand_in)
    return state


@pytest.mark.parametrize(
    ("found", "state", "taken"),
    [(0, {}, 2), (3, {}, 3), (0, {"current": 1}, 1), (0, {"gpus": 1}, 0)],
    ids=["moved to 'cuda'", "moved to a GPU", "set_device", "one visible GPU"],
)
def test_a_job_that_names_no_device(machine, found, state, taken):
    machine.update(state)
    for _ in range(2):
        assert ranks.join_ranks_beside(True, gpu(found)) == ((2, 4), gpu(taken))
        machine["current"] = 0  # as in another thread


@pytest.mark.parametrize(("found", "current", "taken"), [(0, 1, 1), (0, 0, 0), (3, 1, 3)])
def test_a_program_that_starts_the_group_chooses_the_gpu(machine, found, current, taken):
    machine.update(started=True, current=current)
    assert ranks.join_ranks_beside(True, gpu(found))[1] == gpu(taken)
    assert machine["current"] == current


def test_gpu_0_can_be_named_and_then_holds(machine):
    ranks.join_ranks(True, torch.device("cuda:0"))
    assert ranks.join_ranks_beside(True, torch.device("cuda:0"))[1] == torch.device("cuda:0")


def test_a_job_that_is_not_shared_stays_where_it_is(machine):
    machine["current"] = 1
    assert ranks.join_ranks_beside(False, torch.device("cuda:0")) == (ranks.ALONE, torch.device("cuda:0"))
    assert not machine["started"]
