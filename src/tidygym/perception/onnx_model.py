"""Single-threaded inference with ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

from tidygym.errors import InputError

TRAINING_ITEMS_KEY = "training_items"
"""Under this key, a model file lists the content digests of the user's images or scans that it was trained on."""


class OnnxModel:
    """A model loaded from `path`, a file or a run directory. Its `format` metadata must be in `formats`."""

    def __init__(self, path: str | Path, *formats: str) -> None:
        import onnxruntime

        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
            # The variable has no effect if the caller imported onnxruntime before tidygym.
            onnxruntime.disable_telemetry_events()
        self.path = path = find_model_file(path, "model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        model_bytes = path.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(model_bytes, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions have no narrower base class
            raise InputError(
                f"{path} is not an ONNX model, or it is damaged ({type(error).__name__})"
            ) from None
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        if (model_format := self.metadata.get("format")) not in formats:
            raise InputError(
                f"{path} has the format {model_format!r}; expected {' or '.join(map(repr, formats))}"
            )

    @property
    def training_items(self) -> str | None:
        """See `TRAINING_ITEMS_KEY`. None for a model of tidygym 0.1.0."""
        return self.metadata.get(TRAINING_ITEMS_KEY)

    def __call__(self, *inputs: Any) -> Any:
        """Return the list of outputs."""
        input_names = (node.name for node in self._session.get_inputs())
        return self._session.run(None, dict(zip(input_names, inputs, strict=True)))


def find_model_file(path: str | Path, *filenames: str) -> Path:
    """Return `path` if it is a file, or else the first of `filenames` that exists in that directory."""
    for candidate in (Path(path), *(Path(path, filename) for filename in filenames)):
        if candidate.is_file():
            return candidate
    raise InputError(f"there is no trained model at {path}")
