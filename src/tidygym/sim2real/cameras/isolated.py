"""Run a camera driver in a subprocess, because both drivers can hang or abort the process that loads them."""

import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

from tidygym.camera import Frame
from tidygym.errors import DeviceError, InputError, require_extra
from tidygym.io.cell_config import CameraConfig

_STARTUP_TIMEOUT = 15.0  # s
_CLASS_NAME_BY_DRIVER = {"kinect": "Kinect", "xtion": "Xtion"}


class IsolatedCamera:
    """Implements `Camera`. Any fault closes it permanently."""

    def __init__(self, config: CameraConfig, timeout: float) -> None:
        self._driver_name, self._timeout = config.driver, timeout
        self._pipe, child_pipe = multiprocessing.Pipe()
        # `multiprocessing.Process` would re-import the user's script in the child.
        # Without -P, a file in the working directory could replace a module that the driver imports.
        command = [
            sys.executable,
            "-P",
            "-c",
            f"from {__name__} import serve_requests; serve_requests({child_pipe.fileno()})",
        ]
        self._process = subprocess.Popen(
            command, pass_fds=[child_pipe.fileno()], stdin=subprocess.DEVNULL, stdout=2
        )
        child_pipe.close()
        self._send_request(config, _STARTUP_TIMEOUT + timeout)

    def capture(self) -> Frame:
        frame: Frame = self._send_request(None, self._timeout)
        return frame

    def close(self) -> None:
        self._pipe.close()
        try:
            self._process.wait(0.5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send_request(self, request: Any, timeout: float) -> Any:
        try:
            self._pipe.send(request)
            response = self._pipe.recv() if self._pipe.poll(timeout) else f"no frame within {timeout:g} s"
        except EOFError, OSError:
            self.close()
            response = f"driver process exited with status {self._process.returncode}"
        if isinstance(response, str):
            self.close()
            raise DeviceError(f"the {self._driver_name} camera failed: {response}")
        return response


def serve_requests(descriptor: int) -> None:
    """Run the driver in the child process, for the requests on the pipe `descriptor`."""
    pipe = Connection(descriptor)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        config = pipe.recv()
        with require_extra("real", f"the {config.driver} driver"):
            module = importlib.import_module(f"tidygym.sim2real.cameras.{config.driver}")
            camera = getattr(module, _CLASS_NAME_BY_DRIVER[config.driver])(config)
        pipe.send(None)
        while True:
            pipe.recv()
            pipe.send(camera.capture())
    except EOFError:
        pass
    except Exception as error:  # the libraries' exceptions have no narrower common base class
        pipe.send(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")
    os._exit(0)  # the libraries' threads can hang or crash during normal interpreter shutdown
