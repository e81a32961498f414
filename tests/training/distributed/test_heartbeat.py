"""tests/two_machines.sh cuts a real link. Here, a store stops answering."""

import queue
import threading
import time

import pytest
import torch.distributed as dist

from pipeline_alex.training.distributed.group import ProcessGroup
from pipeline_alex.training.distributed.heartbeat import Heartbeat, left_key

SECONDS = 0.6


class Link:
    def __init__(self, store):
        self.store, self.up = store, threading.Event()
        self.up.set()

    def clone(self):
        return self

    def add(self, key, count):
        self.up.wait()
        return self.store.add(key, count)


@pytest.fixture
def pair():
    """The follower's link to the leader's store, and who has lost whom."""
    store, lost = dist.HashStore(), queue.Queue()
    link = Link(store)
    hearts = [
        Heartbeat(
            ProcessGroup(rank, 2, own), lambda other, rank=rank: lost.put((rank, other)), SECONDS
        )
        for rank, own in enumerate((store, link))
    ]
    yield link, hearts, lost
    link.up.set()
    for heart in hearts:
        heart.stop()


def test_idle_workers_wait_for_each_other_until_the_link_is_cut(pair):
    link, _, lost = pair
    time.sleep(2 * SECONDS)
    assert lost.empty()
    link.up.clear()
    assert {lost.get(timeout=60), lost.get(timeout=60)} == {(0, 1), (1, 0)}


def test_a_worker_that_has_finished_is_not_missed(pair):
    link, hearts, lost = pair
    while not link.store.add("beats/1", 0):
        time.sleep(0.01)
    link.store.set(left_key(1), "")
    hearts[1].stop()
    time.sleep(2 * SECONDS)
    assert lost.empty()
