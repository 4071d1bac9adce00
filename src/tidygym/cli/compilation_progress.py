"""Progress messages while Numba compiles kernels that are not in its cache."""

import sys
from typing import override

from numba.core import event


class CompilationReporter(event.Listener):
    """Prints one line to standard error for each tidygym module whose kernels are compiled."""

    def __init__(self) -> None:
        self._reported_modules: set[str] = set()

    @override
    def on_start(self, compilation: event.Event) -> None:
        module = compilation.data["dispatcher"].py_func.__module__
        if not module.startswith("tidygym.") or module in self._reported_modules:
            return
        if not self._reported_modules:
            print("Compiling Numba kernels. Later runs load them from a cache.", file=sys.stderr)
        self._reported_modules.add(module)
        print(f"  compiling {module}", file=sys.stderr, flush=True)

    @override
    def on_end(self, compilation: event.Event) -> None:
        pass
