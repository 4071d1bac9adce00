"""The window of `render_mode="human"`."""

import time
import warnings
from typing import Any

from tidygym.geometry import Array


class Window:
    """Shows one image every `period` seconds. Without a display, it warns once and does nothing."""

    def __init__(self, period: float) -> None:
        self._period, self._next_frame_time = period, 0.0
        self._label: Any = None
        try:
            import tkinter
        except ImportError:
            warnings.warn("render_mode='human' requires Python's tkinter; use 'rgb_array'", stacklevel=2)
            return
        try:
            root = tkinter.Tk(className="tidygym")
        except tkinter.TclError as error:
            warnings.warn(
                f"render_mode='human' cannot open a window ({error}); use 'rgb_array'", stacklevel=2
            )
            return
        root.protocol("WM_DELETE_WINDOW", self.close)
        self._image = tkinter.PhotoImage(master=root)
        self._label = tkinter.Label(root, image=self._image, borderwidth=0)
        self._label.pack()

    def show_image(self, rgb: Array) -> None:
        if self._label is None:
            return
        self._image.configure(
            data=b"P6 %d %d 255 " % (rgb.shape[1], rgb.shape[0]) + rgb.tobytes(), format="PPM"
        )
        self._label.update()
        time.sleep(max(self._next_frame_time - time.monotonic(), 0))
        self._next_frame_time = time.monotonic() + self._period

    def close(self) -> None:
        if self._label is not None:
            self._label.master.destroy()
            self._label = None
