"""Run a page's callbacks one at a time, in the order in which their events arrived."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tidygym.errors import InputError

_BUSY_DELAY = 0.3  # s; a shorter action shows no busy state, which would only flicker


class ActionQueue:
    """A worker thread that holds `lock` during each action, and reports its busy state and its errors."""

    def __init__(self, on_busy_change: Callable[[bool], None], on_error: Callable[[str], None]) -> None:
        self.lock = threading.RLock()
        self.is_busy = False
        """Whether the queue has been non-empty for `_BUSY_DELAY` seconds."""
        self._on_busy_change, self._on_error = on_busy_change, on_error
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._condition = threading.Condition()
        self._pending_sources: list[object] = []
        self._busy_timer: threading.Timer | None = None
        self._is_closed = False

    def submit(self, source: object, action: Callable[[], None]) -> None:
        """Queue `action`. `source` identifies the control that caused it."""
        with self._condition:
            if self._is_closed:
                return
            if not self._pending_sources:
                self._busy_timer = threading.Timer(_BUSY_DELAY, self._enter_busy_state)
                self._busy_timer.start()
            self._pending_sources.append(source)
            self._executor.submit(self._run_action, action)

    def get_pending_sources(self) -> list[object]:
        """Return the source of the running action, followed by those of the queued actions."""
        with self._condition:
            return list(self._pending_sources)

    def wait_until_idle(self, timeout: float | None = None) -> bool:
        """Block until no action is running or queued. Return False after `timeout` seconds."""
        with self._condition:
            return self._condition.wait_for(lambda: not self._pending_sources, timeout)

    def close(self) -> None:
        """Finish the queued actions, and ignore later ones."""
        with self._condition:
            self._is_closed = True
        self._executor.shutdown()

    def _enter_busy_state(self) -> None:
        with self._condition:
            if threading.current_thread() is self._busy_timer:
                self.is_busy = True
                self._on_busy_change(True)

    def _run_action(self, action: Callable[[], None]) -> None:
        try:
            with self.lock:
                action()
        except (InputError, OSError) as error:
            self._on_error(str(error))
        except Exception as error:  # the user watches the page, not the terminal
            self._on_error(f"unexpected {type(error).__name__}: {error}")
        finally:
            with self._condition:
                del self._pending_sources[0]
                if not self._pending_sources and self._busy_timer:
                    self._busy_timer.cancel()
                    self._busy_timer, self.is_busy = None, False
                    self._on_busy_change(False)
                    self._condition.notify_all()
