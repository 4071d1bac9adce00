"""Box outlines that stay visible where they lie on the surfaces of a point cloud."""

from collections.abc import Sequence
from typing import Any

from tidygym.browser.page import Page
from tidygym.geometry import Box
from tidygym.render.overlay import Color

_SCALE = 0.95
"""viser's lines are always depth-tested. Scaling them about the camera brings them forward, with the same image."""


class BoxOutlines:
    """With several clients, the outlines are exact for the one whose camera moved last."""

    def __init__(self, page: Page) -> None:
        self._page, self._parent = page, page.scene.add_frame("/outlines", show_axes=False)

        async def follow_camera(camera: Any) -> None:
            self._parent.position = (1 - _SCALE) * camera.position

        async def handle_connection(client: Any) -> None:
            client.camera.on_update(follow_camera)
            await follow_camera(client.camera)

        page.server.on_client_connect(handle_connection)

    def show_boxes(self, boxes: Sequence[Box], colors: Sequence[Color]) -> None:
        scaled_boxes = [Box(_SCALE * box.center, _SCALE * box.size, box.yaw) for box in boxes]
        self._page.show_boxes("/outlines/boxes", scaled_boxes, colors, thickness=3)
