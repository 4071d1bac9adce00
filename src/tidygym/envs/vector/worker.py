"""A child process that runs one `Shard`, and the parent's handle of it.

The child is a new interpreter on every platform, and does not import the user's script, which therefore needs no
`__main__` guard. Requests and replies are length-prefixed pickles on its standard input and output.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import cloudpickle

from tidygym.envs.vector.shard import Shard
from tidygym.envs.vector.shared_batch import BatchLayout, map_batch
from tidygym.io.worker_settings import SINGLE_THREAD_ENV

_BOOTSTRAP = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C
reply_descriptor = os.dup(1)
os.dup2(2, 1)  # printed output must not corrupt the replies
from tidygym.envs.vector.worker import serve_requests
serve_requests(reply_descriptor)
"""
_LENGTH_BYTES = 8
_PARENT_POLL_SECONDS = 0.2
_EXIT_TIMEOUT_SECONDS = 2.0


class WorkerError(RuntimeError):
    """A worker process has ended, so its environments are lost."""


class Worker:
    """Calls the methods of a shard in a child process. Each `send_request` is followed by one `receive_reply`."""

    def __init__(self) -> None:
        environment = os.environ | SINGLE_THREAD_ENV | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        self.pid = self._process.pid
        self._is_reply_pending = False

    def send_request(self, method_name: str, *arguments: Any) -> None:
        if self._is_reply_pending:  # an interrupt or another shard's error abandoned it
            self._read_reply()
        # Only cloudpickle can send a task class that is defined in a script, but it is slower.
        message = (pickle if method_name == "step" else cloudpickle).dumps((method_name, arguments))
        assert self._process.stdin is not None
        try:
            self._is_reply_pending = True
            _write_message(self._process.stdin, message)
        except OSError:
            raise self._create_error() from None
        except BaseException:
            self._process.kill()  # the message may be incomplete
            raise

    def receive_reply(self) -> Any:
        """Return the result of the last request, or raise its exception."""
        result, error = pickle.loads(self._read_reply())
        if error is not None:
            raise error
        return result

    def _read_reply(self) -> bytes:
        stream: Any = self._process.stdout
        stream.peek(1)  # an interrupt during this wait consumes nothing
        try:
            self._is_reply_pending = False
            return _read_message(stream)
        except EOFError:
            raise self._create_error() from None
        except BaseException:
            self._process.kill()  # the message may be incomplete
            raise

    def _create_error(self) -> WorkerError:
        self._process.kill()
        return WorkerError(
            f"worker process {self.pid} ended with exit code {self._process.wait()}, possibly out of memory; "
            "close this vector environment and create another"
        )

    def close(self) -> None:
        for stream in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                assert stream is not None
                stream.close()
        try:
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class _Server:
    """The requests that precede those of `Shard`."""

    shard: Shard | None = None

    def create_shard(self, *arguments: Any) -> None:
        self.shard = Shard(*arguments)

    def map_output(self, path: Path, layout: BatchLayout) -> None:
        assert self.shard is not None
        self.shard.output = map_batch(path, layout)


def serve_requests(reply_descriptor: int) -> None:
    """Answer requests until the parent closes the pipes or ends."""
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    server, replies = _Server(), os.fdopen(reply_descriptor, "wb")
    with suppress(EOFError, OSError):
        while True:
            _write_message(replies, _handle_request(server, _read_message(sys.stdin.buffer)))
    sys.stdout.flush()
    os._exit(0)


def _handle_request(server: _Server, request: bytes) -> bytes:
    try:
        method_name, arguments = pickle.loads(request)
        result = getattr(server if hasattr(server, method_name) else server.shard, method_name)(*arguments)
        reply: bytes = (pickle if method_name == "step" else cloudpickle).dumps((result, None))
    except Exception as error:
        description = f"In worker process {os.getpid()}:\n{traceback.format_exc()}"
        error.add_note(description)
        try:
            pickle.loads(reply := cloudpickle.dumps((None, error)))
        except Exception:  # the exception cannot be pickled, or not be restored
            reply = pickle.dumps((None, RuntimeError(description)))
    return reply


def _exit_with_parent(parent_pid: int) -> None:
    """End this process even if it is busy, or if a fork of the parent keeps the pipes open."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _write_message(stream: IO[bytes], message: bytes) -> None:
    stream.write(len(message).to_bytes(_LENGTH_BYTES) + message)
    stream.flush()


def _read_message(stream: IO[bytes]) -> bytes:
    header = stream.read(_LENGTH_BYTES)
    message = stream.read(length := int.from_bytes(header))
    if len(header) < _LENGTH_BYTES or len(message) < length:
        raise EOFError
    return message
