"""The edit model of the pair page."""

from dataclasses import replace

import numpy as np

from tidygym.camera import Camera, Frame
from tidygym.datasets.label_store import DRAFT_SPLIT, LabelStore
from tidygym.errors import InputError
from tidygym.perception.objects import detect_objects
from tidygym.sample import Move, Sample
from tidygym.sim2real.labelling import pairs

_BEFORE_KEY, _AFTER_KEY = (DRAFT_SPLIT, 0), (DRAFT_SPLIT, 1)


class PairEditor:
    """All state is in `store`. A pair is a draft until its moves match the detected ones, or the user saves it."""

    def __init__(self, store: LabelStore, camera: Camera, rng: np.random.Generator) -> None:
        self.store, self._camera, self._rng = store, camera, rng

    def load_before(self) -> Sample | None:
        """Return the draft's first frame, with its objects and moves."""
        return self.store.load_sample(_BEFORE_KEY[1], split=DRAFT_SPLIT)

    def load_unconfirmed_pair(self) -> pairs.LabelledPair | None:
        """Return the draft with its current moves, if its second frame was captured but not saved."""
        after = self.store.load_sample(_AFTER_KEY[1], split=DRAFT_SPLIT)
        return self._label_pair(after.frame) if after else None

    def capture_before(self) -> None:
        detections = detect_objects(frame := self._camera.capture())
        if not detections.objects:
            raise InputError("no objects were detected in the frame")
        draft = replace(pairs.create_sample(frame, detections, 0), split=DRAFT_SPLIT)
        moves = pairs.propose_moves(draft, self._rng)
        self.store.save_scenes({_BEFORE_KEY: [replace(draft, moves=moves)], _AFTER_KEY: []})

    def propose_moves(self) -> None:
        self.set_moves(pairs.propose_moves(self._require_before(), self._rng))

    def add_move(self, object_id: int, target_id: int | None) -> str:
        """Append a move. A pair shows one move per object, so return a notice if it replaces an earlier one."""
        draft = self._require_before()
        move, names = pairs.create_move(draft, object_id, target_id), pairs.get_object_names(draft)
        self.set_moves([*(other for other in draft.moves if other.object != object_id), move])
        return "".join(
            f'Removed the contradictory move "{pairs.describe_move(other, names)}".'
            for other in draft.moves
            if other.object == object_id and other != move
        )

    def set_moves(self, moves: list[Move]) -> None:
        draft = self._require_before()
        pairs.check_moves(draft, moves)
        if moves != list(draft.moves):
            self.store.save_scenes({_BEFORE_KEY: [replace(draft, moves=moves)]})

    def capture_after(self) -> None:
        self._check_draft_complete()
        pair = self._label_pair(frame := self._camera.capture())
        if pair.discrepancies:
            self.store.save_scenes({_AFTER_KEY: [Sample(_AFTER_KEY[1], 0, DRAFT_SPLIT, frame)]})
        else:
            self._save_pair(pair)

    def confirm_pair(self) -> None:
        """Save the draft with the listed moves, even if the detected moves differ."""
        self._check_draft_complete()
        if (pair := self.load_unconfirmed_pair()) is None:
            raise InputError("there is no second frame: click After")
        self._save_pair(pair)

    def _require_before(self) -> Sample:
        if (draft := self.load_before()) is None:
            raise InputError("there is no first frame: click Before")
        return draft

    def _check_draft_complete(self) -> None:
        draft = self._require_before()
        if not draft.moves:
            raise InputError("the pair has no moves yet: propose or add one first")
        pairs.check_moves(draft, draft.moves)

    def _label_pair(self, frame: Frame) -> pairs.LabelledPair:
        scene_index = max(self.store.list_scene_indices(), default=-1) + 1
        return pairs.label_pair(replace(self._require_before(), scene=scene_index), frame)

    def _save_pair(self, pair: pairs.LabelledPair) -> None:
        self.store.save_scenes({("train", pair.views[0].scene): pair.views, _BEFORE_KEY: [], _AFTER_KEY: []})
