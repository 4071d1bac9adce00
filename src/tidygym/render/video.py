"""Write frames to an MP4 file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from tidygym.geometry import Array
from tidygym.io.files import replacing


@contextmanager
def open_video_writer(path: Path, size: tuple[int, int], fps: float) -> Iterator[Callable[[Array], None]]:
    """Yield a function that appends an RGB frame of `size` (width, height). `path` is written atomically."""
    with replacing(path.absolute()) as temporary_path:
        temporary_path.touch()  # fail here on an unwritable directory, not inside ffmpeg
        writer = imageio_ffmpeg.write_frames(
            str(temporary_path), size, fps=fps, output_params=["-preset", "veryfast"]
        )
        writer.send(None)
        try:
            yield lambda frame: writer.send(np.ascontiguousarray(frame))
        finally:
            writer.close()
