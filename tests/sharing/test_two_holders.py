"""No save erases work that its object has not seen, and a failed one changes nothing."""

import copy
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from savers import SAVERS, X, Y, active_learner, network

from pycrust.active import Learner
from pycrust.selection import sealed


@pytest.fixture(params=SAVERS)
def saver(request):
    return SAVERS[request.param]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def first(saver, path):
    holder = saver.new()
    saver.feed(holder, np.s_[:20])
    holder.save(path)
    return holder


@pytest.mark.parametrize("origin", ["load", "copy", "deepcopy", "pickle"])
def test_a_second_holder_is_refused_and_may_save_elsewhere(saver, first, path, origin):
    second = {
        "load": lambda _: saver.load(path),
        "copy": copy.copy,
        "deepcopy": copy.deepcopy,
        "pickle": lambda holder: pickle.loads(pickle.dumps(holder)),
    }[origin](first)
    before = path.stat()
    saver.feed(first, np.s_[20:40])
    first.save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    saver.feed(second, np.s_[40:50])
    second.save(other := path.with_name("other"))
    (link := path.with_name("link")).symlink_to(path)
    for name in (path, link, os.path.relpath(path)):
        with pytest.raises(FileExistsError, match=f"{name} has changed"):
            second.save(name)
    assert [saver.count(saver.load(file)) for file in (path, other)] == [40, 30]
    assert sorted(path.parent.iterdir()) == [link, other, path]


def test_saves_that_erase_nothing_unseen_go_through(saver, first, path):
    second = saver.load(path)
    for holder in (first, second):  # as the ranks of one job do
        saver.feed(holder, np.s_[20:40])
        holder.save(path)
    path.unlink()
    first.save(path)
    assert saver.count(saver.load(path)) == 40
    saver.new().save(path)  # a program that is run again
    assert saver.count(saver.load(path)) == 0


def test_a_link_that_was_moved_and_a_foreign_file_are_changes(saver, first, path):
    (link := path.with_name("latest")).symlink_to(path)
    second = saver.load(link)
    saver.new().save(newer := path.with_name("newer"))
    link.unlink()
    link.symlink_to(newer)
    path.write_text("notes")
    for holder, name in ((second, link), (first, path)):
        with pytest.raises(FileExistsError):
            holder.save(name)
    assert (saver.count(saver.load(newer)), path.read_text()) == (0, "notes")


def test_ctrl_c_just_after_the_rename_does_not_bar_the_next_save(saver, first, path, monkeypatch):
    def interrupted(source, target):
        os.replace(source, target)
        raise KeyboardInterrupt

    saver.feed(first, np.s_[20:40])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        first.save(path)
    saver.feed(first, np.s_[40:60])
    first.save(path)
    assert saver.count(saver.load(path)) == 60


def test_a_load_that_a_save_cuts_into_starts_again(saver, first, path, monkeypatch):
    def torn(*_):
        monkeypatch.undo()
        first.save(path)
        raise sealed.SafetensorError("the tensors do not fit the header")

    saver.feed(first, np.s_[20:40])
    monkeypatch.setattr(sealed, "safe_open", torn)
    assert saver.count(saver.load(path)) == 40


CALLS = {
    "ask": lambda learner: learner.ask(5),
    "tell": lambda learner: learner.tell(learner.pending, Y[learner.pending]),
    "train": lambda learner: learner.train(),
}


def under_way(**options):
    learner = active_learner(**options)
    learner.tell(range(20), Y[:20])
    learner.train()
    learner.ask(8)
    return learner


@pytest.mark.parametrize("call", CALLS)
def test_another_holders_labels_survive_each_call(path, call):
    first, second = under_way(path=path), Learner.load(path, network(), X)
    first.tell(range(100), Y[:100])
    with pytest.raises(FileExistsError, match="load the file again"):
        CALLS[call](second)
    np.testing.assert_array_equal(Learner.read_labels(path), [range(100), Y[:100]])
    assert (len(second.labelled), len(second.pending), len(second.history)) == (20, 8, 1)


@pytest.mark.parametrize("call", CALLS)
def test_a_call_whose_save_fails_changes_nothing(path, call, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    learner, unbroken = under_way(path=path), under_way()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr("os.fsync", full_disk)
        CALLS[call](learner)
    assert (len(learner.labelled), len(learner.pending), len(learner.history)) == (20, 8, 1)
    for one in (learner, unbroken):
        for step in CALLS.values():
            step(one)
    assert learner.history == unbroken.history
    np.testing.assert_array_equal(Learner.read_labels(path)[0], unbroken.labelled)
    weights = (one.model.state_dict() for one in (learner, unbroken))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_of_two_learners_that_make_one_file_the_later_is_refused(path, monkeypatch):
    under_way(path=path)
    monkeypatch.setattr(os.path, "lexists", lambda name: False)  # it looked before the other wrote
    with pytest.raises(FileExistsError):
        active_learner(path=path)
    assert len(Learner.read_labels(path)[0]) == 20
