"""Pseudo-terminals and loopback ports, each served by a thread for the duration of its `with` block."""

import contextlib
import os
import select
import socketserver
import threading
import tty
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, override


@contextlib.contextmanager
def _serve_terminals(
    terminal_count: int, on_data: Callable[[list[int], int, bytes], None]
) -> Iterator[list[str]]:
    """Yield the device paths of `terminal_count` pseudo-terminals.

    `on_data` receives the master descriptors, the index of the one that was read, and the data. If it raises
    `ConnectionError`, all terminals are closed.
    """
    master_fds, slave_fds = (
        list(fds) for fds in zip(*(os.openpty() for _ in range(terminal_count)), strict=True)
    )
    stop_event = threading.Event()

    def poll_terminals() -> None:
        try:
            with contextlib.suppress(ConnectionError):
                while not stop_event.is_set():
                    for fd in select.select(master_fds, [], [], 0.05)[0]:
                        on_data(master_fds, master_fds.index(fd), os.read(fd, 4096))
        finally:
            for fd in master_fds + slave_fds:
                os.close(fd)

    for fd in slave_fds:
        tty.setraw(fd)
    paths, thread = [os.ttyname(fd) for fd in slave_fds], threading.Thread(target=poll_terminals, daemon=True)
    thread.start()
    try:
        yield paths
    finally:
        stop_event.set()
        thread.join(0.5)


@contextlib.contextmanager
def serve_line_terminal(handle_request: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """Yield the path of a terminal that replies to each line with the lines from `handle_request`."""
    buffer = bytearray()

    def on_data(fds: list[int], _: int, data: bytes) -> None:
        *lines, buffer[:] = (buffer + data).split(b"\n")
        for line in lines:
            for reply in handle_request(line.decode("latin-1").strip()):
                os.write(fds[0], reply.encode("latin-1") + b"\r\n")

    with _serve_terminals(1, on_data) as (path,):
        yield path


def open_bridged_terminals() -> contextlib.AbstractContextManager[list[str]]:
    """Open two terminals that forward data to each other."""

    def on_data(fds: list[int], index: int, data: bytes) -> None:
        os.write(fds[1 - index], data)

    return _serve_terminals(2, on_data)


@contextlib.contextmanager
def serve_loopback_port(handle_request: Callable[[BinaryIO], bytes]) -> Iterator[str]:
    """Yield the HOST:PORT of a server that replies to each connection with the result of `handle_request`."""

    class Handler(socketserver.StreamRequestHandler):
        @override
        def handle(self) -> None:
            with contextlib.suppress(OSError, EOFError, ValueError, KeyError, TypeError, AttributeError):
                stream: Any = self.rfile
                self.wfile.write(handle_request(stream))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
