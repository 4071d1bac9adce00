"""One finished episode of a LeRobot data set as a ZIP file, with its images already encoded.

Workers write these files without importing LeRobot, which takes seconds. Each holds `HEADER_NAME`, and for each
feature an array KEY.npy, a video KEY.mp4 with its sampled pixels in KEY.npy, or depth images KEY/INDEX.tiff.
"""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from itertools import batched, chain
from typing import Any, BinaryIO

import av
import cv2
import numpy as np
from PIL import Image

from tidygym.demonstrations.frames import EpisodeHeader
from tidygym.geometry import Array
from tidygym.physics.solver import STEP_SECONDS

HEADER_NAME = "episode.json"
FRAME_RATE = round(1 / STEP_SECONDS)
ENCODER_SETTINGS = {"preset": "ultrafast", "qp": 23, "g": 10}
"""Of H.264, which encodes many times faster than LeRobot's default, AV1. `g` is the interval between key frames."""
_SAMPLES_PER_SIDE = 8  # the pixels of each frame from which the colour statistics are computed
_RENDER_AHEAD = 16
"""Frames; alternating between the renderer and the encoder in each frame evicts their caches."""
_IMAGE_AXES = ["height", "width", "channels"]


class _VideoEncoder:
    def __init__(self, height: int, width: int) -> None:
        av.logging.set_libav_level(av.logging.ERROR)  # LeRobot enables FFmpeg's own log
        self._buffer, self.pixel_samples = io.BytesIO(), list[Array]()
        self._container = av.open(self._buffer, "w", format="mp4")
        options = {name: str(value) for name, value in ENCODER_SETTINGS.items()} | {"threads": "1"}
        self._stream = self._container.add_stream("h264", FRAME_RATE, options)
        self._stream.width, self._stream.height, self._stream.pix_fmt = width, height, "yuv420p"
        self._stride = max(min(height, width) // _SAMPLES_PER_SIDE, 1)

    def add_image(self, rgb: Array) -> None:
        planes: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.pts = len(self.pixel_samples)
        self._container.mux(self._stream.encode(frame))
        offset = frame.pts % self._stride
        self.pixel_samples.append(rgb[offset :: self._stride, offset :: self._stride].reshape(-1, 3).copy())

    def finish_video(self) -> bytes:
        self._container.mux(self._stream.encode())
        self._container.close()
        return self._buffer.getvalue()


def write_episode(file: BinaryIO, header: EpisodeHeader, frames: Iterable[dict[str, Array]]) -> None:
    """Encode `frames`, whose values are vectors, colour images (H, W, 3) with even sides, or depth (H, W, 1)."""
    features: dict[str, dict[str, Any]] = {}
    encoders, vectors = dict[str, _VideoEncoder](), defaultdict[str, list[Array]](list)
    with zipfile.ZipFile(file, "w") as archive:
        for index, frame in enumerate(chain.from_iterable(batched(frames, _RENDER_AHEAD, strict=False))):
            features = features or {
                key: _describe_feature(frame[key], header.names.get(key)) for key in frame
            }
            for key, value in frame.items():
                if value.ndim == 1:
                    vectors[key].append(value)
                elif features[key]["dtype"] == "image":
                    archive.writestr(f"{key}/{index}.tiff", _encode_depth(value))
                else:
                    encoders[key] = encoders.get(key) or _VideoEncoder(*value.shape[:2])
                    encoders[key].add_image(value)
        arrays = {key: np.array(rows) for key, rows in vectors.items()}
        for key, encoder in encoders.items():
            archive.writestr(f"{key}.mp4", encoder.finish_video())
            arrays[key] = np.concatenate(encoder.pixel_samples)
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, array)
        contents = {"instruction": header.instruction, "length": index + 1, "features": features}
        archive.writestr(HEADER_NAME, json.dumps(contents))


def _describe_feature(value: Array, names: list[str] | None) -> dict[str, Any]:
    """Return LeRobot's description. It quantises depth in a video to 12 bits, and stores an "image" unchanged."""
    if value.ndim == 1:
        return {"dtype": value.dtype.name, "shape": value.shape, "names": names}
    if value.shape[2] == 3:
        return {"dtype": "video", "shape": value.shape, "names": _IMAGE_AXES}
    info = {"is_depth_map": True, "depth_unit": "m"}
    return {"dtype": "image", "shape": value.shape, "names": _IMAGE_AXES, "info": info}


def _encode_depth(depth: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(depth[..., 0]).save(buffer, "TIFF", compression="tiff_adobe_deflate")
    return buffer.getvalue()
