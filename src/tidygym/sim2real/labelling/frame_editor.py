"""The part of the edit model that the storage and pose pages share: the open frame, pending clicks and undo."""

from tidygym.camera import Frame
from tidygym.datasets.label_store import LabelStore, Metadata
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.sample import Sample
from tidygym.sim2real.labelling.clicks import align_with_gravity


class FrameEditor:
    """`sample` and `metadata` are read back from `store` after each edit, so they always equal the saved files.

    `load_error` is the reason why the open frame cannot be labelled, or "". Every edit of such a frame raises it.
    """

    def __init__(self, store: LabelStore) -> None:
        self.store = store
        self._clicks: list[tuple[Array, int]] = []
        """Each point with the store's edit count at its click, so that undo takes clicks and edits in order."""
        self.view_key: object = None
        """Changes whenever the frame or its world coordinates change."""
        self.open_frame(0)
        if self.load_error and len(store.frames) == 1:
            raise InputError(self.load_error)

    @property
    def frame(self) -> Frame:
        if self._frame is None:
            raise InputError(self.load_error)
        return self._frame

    @property
    def clicked_points(self) -> list[Array]:
        return [point for point, _ in self._clicks]

    def open_frame(self, frame_index: int) -> None:
        self.frame_index, self.load_error = frame_index, ""
        self._frame: Frame | None = None
        self.sample: Sample | None = None
        self.metadata: Metadata = {}
        try:
            self.sample = self.store.load_frame_sample(frame_index)
            self.metadata = self.store.load_metadata(frame_index)
            self._frame = (
                self.sample.frame if self.sample else align_with_gravity(self.store.frames[frame_index])
            )
        except (InputError, OSError) as error:
            self.load_error = f"frame {frame_index} cannot be labelled: {error}"
        view_key = frame_index, self._frame and self._frame.world_from_camera.tobytes()
        if view_key != self.view_key:
            self.view_key = view_key
            self._reset_view_state()

    def clear_clicks(self) -> None:
        self._clicks = []

    def undo_edit(self) -> str:
        """Revert the last click or saved edit, and open the frame that it changed. Return a notice for the user."""
        if self._clicks and self._clicks[-1][1] >= self.store.count_edits():
            self._clicks.pop()
            return ""
        frame_indices = self.store.undo_edit()
        is_elsewhere = frame_indices and self.frame_index not in frame_indices
        self.open_frame(frame_indices[0] if is_elsewhere else self.frame_index)
        return "" if frame_indices else "Undid an edit of a frame that is no longer in the input."

    def _reset_view_state(self) -> None:
        """Discard the state that depends on `view_key`."""
        self.clear_clicks()

    def _append_click(self, point: Array) -> None:
        self._clicks.append((point, self.store.count_edits()))

    def _save_frame(self, sample: Sample | None, metadata: Metadata) -> None:
        """Save the open frame's labels, or remove them if `sample` is None, in one edit with its `metadata`."""
        self.store.save_frames([self.frame_index], lambda _: sample, {self.frame_index: metadata})
        self.open_frame(self.frame_index)
