import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tidygym.camera import Frame
from tidygym.datasets.frame_matching import FrameMatcher, compute_frame_hash

FRAMES = [Frame.of_photo(np.full((2, 2, 3), level, np.uint8)) for level in range(3)]
LEVELS = st.integers(0, len(FRAMES) - 1)


@given(
    st.lists(LEVELS, max_size=10), st.lists(st.tuples(LEVELS, st.integers(0, 12), st.sets(st.integers(0, 9))))
)
def test_nearest_matching_frame_is_found_whichever_frames_were_read_before(levels, queries):
    matcher = FrameMatcher([FRAMES[level] for level in levels])
    for level, start_index, excluded in queries:
        matches = [index for index, other in enumerate(levels) if other == level and index not in excluded]
        expected = min(matches, key=lambda index: abs(index - start_index), default=None)
        assert matcher.find_frame(compute_frame_hash(FRAMES[level]), start_index, excluded) == expected
