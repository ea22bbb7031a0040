"""One object in two threads, or in a child that was forked while a thread was using it."""

import copy
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from savers import SAVERS, X, Y, active_learner, network

import pycrust
from pycrust.consolidation import anchor
from pycrust.selection.stream.digest import Digest

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def eager_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def at_once(function, items):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(function, items))


def assert_same_weights(*learners):
    weights = (learner.model.state_dict() for learner in learners)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("saver", SAVERS.values(), ids=SAVERS)
def test_threads_that_feed_copy_and_save_lose_nothing(saver, tmp_path):
    def work(start):
        saver.feed(holder, np.s_[start : start + 20])
        holder.save(tmp_path / "state")
        return saver.count(copy.deepcopy(holder))

    holder = saver.new()
    assert all(count % 20 == 0 for count in at_once(work, range(0, len(X), 20)))
    assert saver.count(saver.load(tmp_path / "state")) == len(X)


def test_a_stream_ends_as_if_one_thread_had_fed_it():
    batch = np.random.default_rng(0).standard_normal((500, 16), np.float32)
    shared, alone = pycrust.StreamSelector(50), pycrust.StreamSelector(50)
    at_once(shared.add, [batch] * 30)
    alone.add(np.tile(batch, (30, 1)))
    picks = shared.result()
    np.testing.assert_array_equal(picks.indices, alone.result().indices)
    np.testing.assert_array_equal(picks.rows, batch[picks.indices % 500])


def test_samples_keep_their_labels_while_a_buffer_is_updated():
    def work(start):
        buffer.update(X[start : start + 20], Y[start : start + 20], embedding=model)
        return [buffer.sample(8) for _ in range(20)]

    buffer, model = pycrust.ReplayBuffer(30), network()
    for draws in at_once(work, range(0, len(X), 20)):
        assert all(((x[:, 0] > 0.5) == y).all() for x, y in draws)


def test_threads_are_never_asked_for_the_same_sample():
    learner = active_learner()
    asked = np.concatenate(at_once(lambda _: learner.ask(10, "entropy"), range(12)))
    assert len(set(asked)) == 120 and set(asked) == set(learner.pending)


@pytest.mark.parametrize("name", ["continual", "active"])
def test_learners_in_two_threads_end_as_each_would_alone(name):
    def teach(learner):
        SAVERS[name].feed(learner, np.s_[:])
        if name == "active":
            learner.train()

    alone, *together = (SAVERS[name].new() for _ in range(3))
    teach(alone)
    state = torch.get_rng_state()
    at_once(teach, together)
    for learner in together:
        assert_same_weights(learner, alone)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("mode", ["online", "per-task"])
def test_ewc_keeps_every_threads_task(mode, monkeypatch):
    def work(_):
        ewc.consolidate(task)
        ewc.penalty()

    corner = anchor.corner  # it runs between reading the old importance and storing the new
    monkeypatch.setattr(anchor, "corner", lambda *a: time.sleep(0.001) or corner(*a))
    model, task = network(), (X[:8], Y[:8])
    ewc, one = pycrust.EWC(model, mode=mode), pycrust.fisher_diagonal(model, task, kind="empirical")
    at_once(work, range(30))
    torch.testing.assert_close(ewc.fisher, {name: 30 * values for name, values in one.items()})


@contextmanager
def stopped_within(call):
    """Another thread runs `call(stop)`, and stays in `stop` until the block ends."""
    inside, go_on = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call, lambda *_: inside.set() or go_on.wait())
        try:
            assert inside.wait(60)
            yield
        finally:
            go_on.set()
        running.result()


def true_in_a_child(check):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            torch.set_num_threads(1)  # as a DataLoader's workers do
            os._exit(not check())
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_a_child_gets_a_stream_without_the_batch_that_was_under_way(monkeypatch, tmp_path):
    def add(stop):
        monkeypatch.setattr(Digest, "absorbing", lambda *a: stop() and absorbing(*a))
        stream.add(np.tile(X, (10, 1)))

    def check():
        stream.add(X[:30])
        stream.save(tmp_path / "state")
        return stream.result().weights.sum() == 50

    stream, absorbing = pycrust.StreamSelector(5), Digest.absorbing
    stream.add(X[:20])
    with stopped_within(add):
        assert true_in_a_child(check)
    assert stream.seen == 2420


def test_a_child_gets_a_buffer_without_the_update_that_was_under_way():
    def check():
        buffer.update(X[:30], Y[:30], embedding=network())
        return buffer.seen == 30 and len(buffer.sample(4)[0]) == 4

    buffer = pycrust.ReplayBuffer(10)
    with stopped_within(lambda stop: buffer.update(X, Y, embedding=lambda x: stop() and x)):
        assert true_in_a_child(check)


def test_a_child_refuses_a_half_trained_learner_and_trains_another():
    def check():
        with pytest.raises(RuntimeError, match="half trained"):
            busy.predict(X)
        idle.learn((X, Y))
        return idle.experiences == 1

    busy, idle = (SAVERS["continual"].new() for _ in range(2))
    busy.learn((X, Y))
    train = lambda stop: busy.learn((X, Y), progress=lambda done, _: done and stop())  # noqa: E731
    with stopped_within(train):
        assert true_in_a_child(check)


def test_a_progress_callback_may_use_and_copy_its_own_learner():
    learner, copies = SAVERS["continual"].new(), []
    learner.learn((X, Y))
    learner.learn((X, Y), progress=lambda *_: copies.append(copy.deepcopy(learner)))
    assert at_once(lambda twin: len(twin.predict(X)), copies[-1:]) == [len(X)]
