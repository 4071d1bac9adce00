"""Run the jobs of `tidygym.io.parallel` on a Ray cluster."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from tidygym import TELEMETRY_OPT_OUTS
from tidygym.errors import InputError, require_extra
from tidygym.io.worker_settings import (
    MAX_ISOLATED_RETRIES,
    MAX_PENDING_PER_WORKER,
    MAX_WORKER_RETRIES,
    SINGLE_THREAD_ENV,
)


def run_on_ray[T, R](function: Callable[[T], R], items: Iterator[T], address: str) -> Iterator[R]:
    with _open_ray_queue(function, address, MAX_WORKER_RETRIES) as (submit_item, pending, max_pending):
        import ray

        for item in islice(items, max_pending):
            submit_item(item)
        while pending:
            result = ray.get(task := next(iter(pending)))
            del pending[task]
            for item in islice(items, 1):
                submit_item(item)
            yield result


def run_isolated_on_ray[T, R](
    function: Callable[[T], R], items: Sequence[T], address: str
) -> Iterator[tuple[T, R | None]]:
    with _open_ray_queue(function, address, MAX_ISOLATED_RETRIES) as (submit_item, pending, max_pending):
        import ray

        remaining_items = iter(items)
        for item in islice(remaining_items, max_pending):
            submit_item(item)
        while pending:
            (task,), _ = ray.wait(list(pending))
            try:
                result = ray.get(task)
            except ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError:
                result = None
            for item in islice(remaining_items, 1):
                submit_item(item)
            yield pending.pop(task), result


@contextmanager
def _open_ray_queue[T](
    function: Callable[[T], object], address: str, max_retries: int
) -> Iterator[tuple[Callable[[T], None], dict[Any, T], int]]:
    """Yield a function that submits an item, the item of each pending task in order, and their maximum number.

    The block removes the tasks that have finished. The others are cancelled when it ends.
    """
    with require_extra("cluster", "--ray"):
        import ray
    environment = SINGLE_THREAD_ENV | {
        name: os.environ.get(name, value) for name, value in TELEMETRY_OPT_OUTS.items()
    }
    try:
        with _open_ray_session(address):
            decorator = ray.remote(max_retries=max_retries, runtime_env={"env_vars": environment})
            remote_call: Any = decorator(lambda callback, item: callback(item))
            function_ref = ray.put(function)
            max_pending = MAX_PENDING_PER_WORKER * max(int(ray.cluster_resources().get("CPU", 1)), 1)
            pending: dict[Any, T] = {}

            def submit_item(item: T) -> None:
                pending[remote_call.remote(function_ref, item)] = item

            try:
                yield submit_item, pending, max_pending
            finally:
                for task in pending:  # the session may outlive this call
                    ray.cancel(task)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise InputError(f"the Ray cluster at {address} failed: {error}") from None


@contextmanager
def _open_ray_session(address: str) -> Iterator[None]:
    """Connect to the cluster at `address` for the block. A session that the caller opened is used and left open."""
    from unittest.mock import patch

    import ray

    if ray.is_initialized():
        yield
        return
    _check_reachable(address)
    try:
        # Under `uv run`, Ray would upload the working directory and start its workers through uv. It reads
        # this setting from the environment on import, which may have happened already.
        with patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
            ray.init(address, logging_level=logging.ERROR)
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Raise `InputError` unless `address` is "auto" or accepts a TCP connection.

    Ray retries an unreachable address for minutes, and starts a new cluster for a value such as "local".
    """
    if address == "auto":
        return
    try:
        url = urlsplit(address if "//" in address else f"//{address}")
        if url.hostname is None or url.port is None:
            raise ValueError("expected HOST:PORT or auto")
        socket.create_connection((url.hostname, url.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from None
