"""A page on a loopback port: a 3D view, images, a status line, and controls whose callbacks are serialised."""

import errno
import html
import math
import re
import socket
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import trimesh
import viser
import websockets.asyncio.server

from tidygym.browser.action_queue import ActionQueue
from tidygym.browser.controls import FrameSelector, NumberField
from tidygym.camera import Frame
from tidygym.errors import InputError, check_integer
from tidygym.geometry import BOX_EDGES, Array, Box, Vector, convert_matrix_to_pose, transform_points
from tidygym.mesh import Mesh
from tidygym.render.overlay import Color, colorize_depth

_HOST = "127.0.0.1"
_ALLOWED_ORIGINS = [re.compile(r"http://(127\.0\.0\.1|localhost)(:\d+)?")]
"""Any port is allowed, because SSH may forward a different one. Without this check, any web site could connect."""
_MAX_CLOUD_POINTS = 80_000
_IMAGE_ORDER = 1e6  # viser sorts the panel by this value, so the images come after all controls
_MAX_CLOUD_BRIGHTNESS = 150
"""Out of 255, for 90% of the colour values, so that boxes at full brightness stand out."""
_DOUBLE_CLICK_INTERVAL = 0.5  # s, the default of Windows and macOS
_DOUBLE_CLICK_DISTANCE = 0.004  # fraction of the 3D view's size, about 4 pixels
_STATUS_STYLE = (
    "margin: 0 0.75em 0.5em; height: 9.4em; overflow-y: auto; font-size: 0.85em; white-space: pre-line"
)
"""The height is fixed, so that the controls below do not move when the text changes."""


class Page:
    """A viser server; `port` 0 selects a free port. State is kept server-side, so that clients can reconnect."""

    def __init__(self, title: str, port: int) -> None:
        check_integer("port", port, 0, 65535)
        _check_port_available(port)
        # viser has no setting for the origins that it accepts.
        serve = partial(websockets.asyncio.server.serve, origins=_ALLOWED_ORIGINS)
        with patch.object(websockets.asyncio.server, "serve", serve):
            self.server = viser.ViserServer(_HOST, port, "tidygym", verbose=False)
        self.gui, self.scene = self.server.gui, self.server.scene
        self.actions = ActionQueue(self._show_busy_state, partial(self.set_status, is_error=True))
        self.lock = self.actions.lock
        self.gui.configure_theme(
            control_width="large", dark_mode=True, show_logo=False, show_share_button=False
        )
        self.gui.main_panel.dock_right()
        self.gui.add_html(f'<h4 style="margin: 0 0.75em">{html.escape(title)}</h4>')
        self._busy_indicator, self._status = self.gui.add_html(""), self.gui.add_html("")
        self._legend = self.gui.add_html("", order=_IMAGE_ORDER - 1)
        self._image_handles: dict[str, Any] = {}
        self._last_click: tuple[object, Sequence[float], float] = (None, (), 0.0)
        self._scene_key: object = None
        self._show_busy_state(False)
        self.set_status("")

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.server.get_port()}"

    def set_status(self, text: str, is_error: bool = False) -> None:
        self.status_text, style = text, _STATUS_STYLE + "; color: #f66" * is_error
        self._status.content = f'<p role="status" style="{style}">{html.escape(text)}</p>'

    def _show_busy_state(self, is_busy: bool) -> None:
        content = "Working… <progress></progress><style>* { cursor: progress !important }</style>" * is_busy
        self._busy_indicator.content = (
            f'<div aria-busy="{str(is_busy).lower()}" '
            f'style="margin: 0 0.75em; height: 1.6em; font-size: 0.85em; color: #fc3">{content}</div>'
        )

    def _register_click(self, target: object, position: Sequence[float] = ()) -> bool:
        """Record a click on `target`. Return whether it is the second click of a double-click."""
        last_target, last_position, last_time = self._last_click
        self._last_click = target, position, time.monotonic()
        return (
            target == last_target
            and time.monotonic() - last_time < _DOUBLE_CLICK_INTERVAL
            and math.dist(position, last_position) < _DOUBLE_CLICK_DISTANCE
        )

    def _is_busy_with(self, *sources: str) -> bool:
        """Return whether the busy state is shown, and an action from one of `sources` is pending.

        Edits never block a click: clicking a button first commits the field that had the focus.
        """
        return self.actions.is_busy and any(
            source in sources for source in self.actions.get_pending_sources()
        )

    # The event handlers are coroutines, because viser runs those in arrival order, and others in a thread pool.

    def add_buttons(
        self,
        label: str,
        callbacks: Mapping[str, Callable[[], None]],
        repeatable: Collection[str] = (),
        interrupts: Mapping[str, Callable[[], None]] | None = None,
    ) -> None:
        """Add a row of buttons. A click is ignored if the page is busy or it completes a double-click.

        Every click on a button in `repeatable` counts, unless the page is busy with a non-repeatable action.
        A button in `interrupts` is never ignored: its function there is called at once, and must make the running
        action return. Its callback is then queued.
        """
        group = self.gui.add_button_group(label, list(callbacks))

        async def handle_click(event: Any) -> None:
            name = event.target.value
            is_double_click = self._register_click((id(group), name))
            if interrupts and name in interrupts:
                interrupts[name]()
            elif name in repeatable:
                if self._is_busy_with("click"):
                    return
            elif is_double_click or self._is_busy_with("click", "repeatable"):
                return
            self.actions.submit("repeatable" if name in repeatable else "click", callbacks[name])

        group.on_click(handle_click)

    def on_edit(self, control: Any, callback: Callable[[], None]) -> Any:
        """Call `callback` when a client, rather than the server, changes `control`. Return `control`."""

        async def handle_edit(event: Any) -> None:
            # A queued callback will read the new value, so dragging a slider builds no backlog.
            if event.client and id(control) not in self.actions.get_pending_sources()[1:]:
                self.actions.submit(id(control), callback)

        control.on_update(handle_edit)
        return control

    def on_click(self, callback: Callable[[Array, Array], None]) -> None:
        """Call `callback` with the origin and direction of each click's ray. Clicks are filtered as for buttons."""

        async def handle_click(event: Any) -> None:
            if not (
                self._register_click("scene", event.screen_pos) or self._is_busy_with("click", "repeatable")
            ):
                self.actions.submit(
                    "click", partial(callback, np.array(event.ray_origin), np.array(event.ray_direction))
                )

        self.scene.on_click()(handle_click)  # type: ignore[arg-type]  # viser also accepts coroutines

    def add_number_field(self, label: str, value: float, on_commit: Callable[[float], None]) -> NumberField:
        return NumberField(self, label, value, on_commit)

    def add_frame_selector(self, frame_count: int, on_change: Callable[[], None]) -> FrameSelector:
        """Add a slider with Previous and Next buttons."""
        selector = FrameSelector(self.gui, frame_count, on_change)
        self.on_edit(selector.slider, selector.read_slider)
        callbacks = {"Previous": partial(selector.step_frame, -1), "Next": partial(selector.step_frame, 1)}
        self.add_buttons("", callbacks, repeatable=callbacks)
        return selector

    def clear_view(self, *node_names: str) -> None:
        """Hide all images, and remove the point cloud and the scene nodes in `node_names`."""
        for handle in self._image_handles.values():
            handle.visible = False
        for name in ("/cloud", *node_names):
            self.scene.remove_by_name(name)

    def show_image(self, name: str, image: Array) -> None:
        if name in self._image_handles:
            self._image_handles[name].image, self._image_handles[name].visible = image, True
        else:
            self._image_handles[name] = self.gui.add_image(
                image, label=name, format="jpeg", order=_IMAGE_ORDER + len(self._image_handles)
            )

    def show_legend(self, colors: Mapping[str, Color]) -> None:
        """Show a colour swatch for each label in `colors`, between the controls and the images."""
        swatches = "".join(
            f'<span style="display: inline-block; margin-right: 1em"><span style="color: rgb{color}">■</span> '
            f"{html.escape(label)}</span>"
            for label, color in colors.items()
        )
        self._legend.content = f'<p role="note" style="margin: 0.5em 0.75em; font-size: 0.8em">{swatches}</p>'

    def show_point_cloud(self, frame: Frame, visible: bool = True) -> None:
        stride = max(round((frame.depth.size / _MAX_CLOUD_POINTS) ** 0.5), 1)
        rows, columns = (stride * index for index in np.nonzero(frame.depth[::stride, ::stride]))
        points = frame.unproject_pixels(rows, columns)
        colors = (frame.rgb if frame.rgb.any() else colorize_depth(frame.depth))[rows, columns]
        brightness = np.quantile(colors, 0.9) if len(colors) else 0
        point_size = 1.6 * stride * float(np.median(points[:, 2]) if len(points) else 1) / frame.intrinsics.fx
        self.scene.add_point_cloud(
            "/cloud",
            transform_points(frame.world_from_camera, points),
            (colors / max(brightness / _MAX_CLOUD_BRIGHTNESS, 1)).astype(np.uint8),
            point_size=point_size,
            precision="float32",
            point_shading="flat",
            visible=visible,
        )

    def show_boxes(
        self, name: str, boxes: Sequence[Box], colors: Sequence[Color], thickness: float = 5.0
    ) -> None:
        lines = np.reshape([box.compute_corners()[np.array(BOX_EDGES)] for box in boxes], (-1, 2, 3))
        self.show_lines(name, lines, [color for color in colors for _ in BOX_EDGES], thickness)

    def show_lines(self, name: str, lines: Array, colors: Sequence[Color], thickness: float) -> None:
        """Draw `lines` (N, 2, 3), `thickness` pixels wide, with each of `colors` scaled to full brightness."""
        line_colors = np.reshape(colors, (-1, 1, 3)).repeat(2, axis=1)
        bright_colors = _convert_to_linear_rgb(
            255 * line_colors / line_colors.max(2, keepdims=True, initial=1)
        )
        self.scene.add_line_segments(
            name, lines, bright_colors, thickness=thickness, thickness_units="screen", visible=bool(colors)
        )

    def show_axes(self, length: float) -> None:
        """Draw the labelled x, y and z axes at the origin, `length` metres long."""
        self.scene.add_frame("/axes", axes_length=length, axes_radius=length / 80, origin_radius=length / 40)
        for name, direction in zip("xyz", np.eye(3), strict=True):
            self.scene.add_label(f"/axes/{name}", name, position=1.1 * length * direction)

    def show_points(self, name: str, points: Sequence[Array], point_size: float) -> None:
        self.scene.add_point_cloud(
            name,
            np.reshape(points, (-1, 3)),
            (255, 0, 255),
            point_size=point_size,
            point_shape="circle",
            precision="float32",
            visible=bool(points),
        )

    def show_mesh(self, name: str, mesh: Mesh, pose: Array | None = None) -> Any:
        corners = mesh.vertices[mesh.faces].reshape(-1, 3)
        vertex_colors = _convert_to_linear_rgb(np.repeat(mesh.colors, 3, 0))
        faces = np.arange(len(corners)).reshape(-1, 3)
        rendered_faces = faces if mesh.paint[:, 5].all() else np.vstack([faces, faces[:, ::-1]])
        handle = self.scene.add_mesh_trimesh(
            name,
            trimesh.Trimesh(corners, rendered_faces, vertex_colors=vertex_colors, process=False),
            cast_shadow=False,
        )
        set_handle_pose(handle, np.eye(4) if pose is None else pose)
        return handle

    def set_viewpoint(self, eye: Vector, target: Vector) -> None:
        """Set the camera of all connected and future clients."""
        cameras: list[Any] = [
            self.server.initial_camera,
            *(client.camera for client in self.server.get_clients().values()),
        ]
        for camera in cameras:
            camera.position, camera.look_at, camera.fov = np.array(eye, float), np.array(target, float), 0.95

    def set_viewpoint_from_frame(self, frame: Frame, scene_key: object = None) -> None:
        """Look from the camera of `frame`, unless `scene_key` equals that of the previous call.

        The default key is the depth image's content, so showing the same frame again keeps the user's viewpoint.
        """
        scene_key = hash(frame.depth.tobytes()) if scene_key is None else scene_key
        if scene_key == self._scene_key:
            return
        self._scene_key = scene_key
        pose, valid_depths = frame.world_from_camera, frame.depth[frame.depth > 0]
        self.set_viewpoint(
            pose[:3, 3],
            transform_points(
                pose, np.array([0, 0.001, np.median(valid_depths) if len(valid_depths) else 1.0])
            ),
        )

    def close(self) -> None:
        self.actions.close()
        self.server.stop()


def set_handle_pose(handle: Any, pose: Array) -> None:
    x, y, z, *quaternion = convert_matrix_to_pose(pose)
    handle.position, handle.wxyz = (x, y, z), (quaternion[3], *quaternion[:3])


def _convert_to_linear_rgb(colors: Array) -> Array:
    """Remove the gamma, because viser's lines and meshes expect linear colours."""
    return (255 * (colors / 255) ** 2.2).astype(np.uint8)


def _check_port_available(port: int) -> None:
    """Raise `InputError` if `port` cannot be bound; viser would silently use the next port."""
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise InputError(f"port {port} {cause}; choose another with --port") from None
