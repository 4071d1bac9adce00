"""Run jobs in a local joblib process pool or on a Ray cluster."""

import os
import pickle
import shutil
import signal
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tidygym.errors import InputError, check_integer
from tidygym.io.ray_jobs import run_isolated_on_ray, run_on_ray
from tidygym.io.worker_settings import (
    MAX_ISOLATED_RETRIES,
    MAX_PENDING_PER_WORKER,
    MAX_WORKER_RETRIES,
    SINGLE_THREAD_ENV,
)


def run_jobs[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    worker_count: int | None = None,
    ray_address: str | None = None,
) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in order.

    The calls run in `worker_count` processes (default: one per core), or on the Ray cluster at `ray_address`.
    An item whose worker dies is retried, so `function` must be idempotent.
    """
    worker_count = _resolve_worker_count(worker_count)
    if ray_address:
        return run_on_ray(function, iter(items), ray_address)
    remaining_items = iter(items)
    initial_items = list(islice(remaining_items, worker_count))
    return (
        map(function, chain(initial_items, remaining_items))
        if len(initial_items) <= 1
        else _run_locally(function, chain(initial_items, remaining_items), len(initial_items))
    )


def run_isolated_jobs[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    worker_count: int | None = None,
    ray_address: str | None = None,
) -> Iterator[tuple[T, R | None]]:
    """Yield each of `items` with `function(item)` as soon as that returns, in any order.

    Unlike in `run_jobs`, no call runs in this process, and a worker's death affects only its own item. That item is
    retried in a new worker. If that dies too, the result is None.
    """
    worker_count = _resolve_worker_count(worker_count)
    if not items:
        return iter(())
    if ray_address:
        return run_isolated_on_ray(function, items, ray_address)
    return _run_isolated_locally(function, items, worker_count)


def split_range(indices: range, batch_size: int) -> Iterator[range]:
    """Yield consecutive slices of `indices` of length `batch_size`, to amortise the inter-process overhead."""
    return (indices[start : start + batch_size] for start in range(0, len(indices), batch_size))


def _resolve_worker_count(worker_count: int | None) -> int:
    from joblib import cpu_count

    if worker_count is None:
        return int(cpu_count())
    check_integer("jobs", worker_count, 1, 1024)
    return worker_count


def _run_locally[T, R](function: Callable[[T], R], items: Iterator[T], worker_count: int) -> Iterator[R]:
    from joblib.externals.loky import BrokenProcessPool

    pending_items: deque[T] = deque()
    crash_count = 0
    while crash_count <= MAX_WORKER_RETRIES:
        with tempfile.TemporaryDirectory(prefix="tidygym-", ignore_cleanup_errors=True) as result_directory:
            pool = _create_pool(worker_count, result_directory)
            submit_item = partial(pool.submit, _write_result, function, result_directory)
            try:
                futures = deque(map(submit_item, pending_items))
                while True:
                    for item in islice(items, worker_count * MAX_PENDING_PER_WORKER - len(pending_items)):
                        pending_items.append(item)
                        futures.append(submit_item(item))
                    if not futures:
                        return
                    result = _read_result(futures.popleft().result())
                    pending_items.popleft()
                    crash_count = 0
                    yield result
            except BrokenProcessPool:
                crash_count += 1
            finally:
                pool.shutdown(kill_workers=bool(pending_items))
    raise InputError("worker processes terminated repeatedly, possibly out of memory; reduce --jobs")


def _run_isolated_locally[T, R](
    function: Callable[[T], R], items: Sequence[T], worker_count: int
) -> Iterator[tuple[T, R | None]]:
    """Give each worker a pool of its own, since the death of one process breaks its whole pool."""
    from joblib.externals.loky import BrokenProcessPool

    queue = deque((item, 0) for item in items)
    idle_pools: list[Any] = []
    running: dict[Future[Path], tuple[Any, T, int]] = {}
    with tempfile.TemporaryDirectory(prefix="tidygym-", ignore_cleanup_errors=True) as result_directory:
        try:
            while queue or running:
                while queue and len(running) < worker_count:
                    pool = idle_pools.pop() if idle_pools else _create_pool(1, result_directory)
                    with suppress(BrokenProcessPool):  # the worker was killed while it was idle
                        future = pool.submit(_write_result, function, result_directory, queue[0][0])
                        running[future] = (pool, *queue.popleft())
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    pool, item, retry_count = running.pop(future)
                    if not isinstance(future.exception(), BrokenProcessPool):
                        idle_pools.append(pool)
                        yield item, _read_result(future.result())
                    elif retry_count < MAX_ISOLATED_RETRIES:
                        queue.appendleft((item, retry_count + 1))
                    else:
                        yield item, None
        finally:
            for pool in (*idle_pools, *(entry[0] for entry in running.values())):
                pool.shutdown(kill_workers=True)


def _create_pool(worker_count: int, result_directory: str) -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    # loky replaces a worker whose memory has grown by 300 MB, as it does with the caches of meshes. No job is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given", UserWarning)
    initializer = partial(_initialize_worker, os.getpid(), result_directory)
    return ProcessPoolExecutor(worker_count, initializer=initializer, env=SINGLE_THREAD_ENV)


def _read_result(path: Path) -> Any:
    """Return the result that `_write_result` stored in `path`, and delete the file."""
    result = pickle.loads(path.read_bytes())
    path.unlink()
    return result


def _write_result[T](function: Callable[[T], object], directory: str, item: T) -> Path:
    """Pickle `function(item)` to a new file in `directory`, and return its path.

    If a worker died partway through sending a large result, the pool would wait on its pipe forever.
    A path is short enough to be sent in one atomic write.
    """
    result = function(item)
    with tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
        pickle.dump(result, file)
    return Path(file.name)


def _initialize_worker(parent_pid: int, result_directory: str) -> None:
    """Make this worker clean up and exit when its parent dies, and ignore SIGINT, which the parent handles."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        shutil.rmtree(result_directory, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch_parent, daemon=True).start()
