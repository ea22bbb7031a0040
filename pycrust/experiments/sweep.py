"""Run many jobs over processes, and keep each result so that a sweep can be resumed."""

import hashlib
import itertools
import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pycrust import __version__
from pycrust.atomic import replacing
from pycrust.selection.run import usable_cores

FORMAT_VERSION = 1
Job = dict[str, Any]
Report = Callable[[float], object]  # hears what share of a job, or of a sweep, is done
# From a job, a file that it may resume from, and a Report, to results that JSON can hold.
Trial = Callable[[Job, Path, Report], Mapping[str, Any]]

_worker: dict[str, Any] = {}


def grid(**axes: Iterable[Any]) -> list[Job]:
    """Every combination of the axes' distinct values; the last axis varies fastest."""
    values = (dict.fromkeys(axis) for axis in axes.values())
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*values)]


def claim(folder: Path) -> Path:
    """Make `folder` a sweep's, unless it holds other things; return where its runs go."""
    runs = folder / "pycrust-runs"
    if folder.exists() and not runs.is_dir() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty and holds no sweep: name a new folder")
    runs.mkdir(parents=True, exist_ok=True)
    return runs


def sweep(
    trial: Trial,
    jobs: Sequence[Job],
    runs: Path,
    *,
    processes: int | None = None,
    report: Report = lambda share: None,
) -> list[Job]:
    """Each job with its results, from the folder `runs` or else from `trial`.

    A job's entries are all that identifies it, so they should include the data's fingerprint.
    `trial` goes to each process once, by pickling. The cores are shared among `processes`, of which
    there is one a core by default.
    """
    waiting = [job for job in jobs if not _file(runs, job).exists()]
    for job in jobs:
        if job not in waiting:
            _read(_file(runs, job))  # a damaged file is better found before the work than after
    count = min(processes or usable_cores(), len(waiting))
    if count > 1:
        _in_processes(trial, waiting, runs, count, report)
    else:
        for number, job in enumerate(waiting):
            _run(trial, job, runs, partial(overall, report, number, len(waiting)))
    return [_read(_file(runs, job)) for job in jobs]


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}) + "\n")


def overall(report: Report, finished: int, parts: int, done: float, steps: int = 1) -> None:
    """Report the progress of the part that follows `finished` of `parts`."""
    report((finished + done / steps) / parts)


def _file(runs: Path, job: Job) -> Path:
    name = hashlib.sha256(json.dumps([__version__, job], sort_keys=True).encode()).hexdigest()
    return runs / f"{name[:16]}.json"


def _read(path: Path) -> Job:
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format version is {content['format_version']}")
        return dict(content["run"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}): delete it to repeat that run") from None


def _run(trial: Trial, job: Job, runs: Path, report: Report) -> None:
    path = _file(runs, job)
    unfinished = path.with_suffix(".safetensors")
    write_json(path, {"run": {**job, **trial(job, unfinished, report)}})
    unfinished.unlink(missing_ok=True)
    report(1.0)


def _in_processes(trial: Trial, jobs: list[Job], runs: Path, count: int, report: Report) -> None:
    context = multiprocessing.get_context("spawn")  # a fork would inherit torch's threads and CUDA
    shares, stop = context.RawArray("d", len(jobs)), context.RawValue("b")
    setup = (trial, runs, shares, stop, max(1, usable_cores() // count))
    with ProcessPoolExecutor(count, context, _start_worker, setup) as pool:
        try:
            pending = {pool.submit(_work, number, job) for number, job in enumerate(jobs)}
            while pending:
                finished, pending = wait(pending, 0.2, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(sum(shares) / len(jobs))
        finally:
            stop.value = 1
            pool.shutdown(cancel_futures=True)


def _start_worker(trial: Trial, runs: Path, shares: Any, stop: Any, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and sets `stop`
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    _worker.update(trial=trial, runs=runs, shares=shares, stop=stop)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(number: int, job: Job) -> None:
    def report(share: float) -> None:
        _worker["shares"][number] = share
        if _worker["stop"].value:
            raise InterruptedError("the sweep has stopped")

    report(0.0)
    _run(_worker["trial"], job, _worker["runs"], report)
