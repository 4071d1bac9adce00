"""Draw a simulated cell in a page: its bodies, its robot, its goal and the world axes."""

from tidygym.assets.procedural.robot_meshes import build_robot_meshes, compute_robot_mesh_poses
from tidygym.browser.page import Page, set_handle_pose
from tidygym.envs.env import TidyEnv
from tidygym.evaluation.goal_markers import TARGET_COLOR, compute_goal_markers
from tidygym.goal import get_current_scene

_AXIS_LENGTH = 0.2  # m
_FURNITURE_VIEWPOINT, _TABLE_VIEWPOINT = ((0.9, -1.0, 0.8), (0, 0.25, 0.3)), ((0.8, 1.0, 0.9), (0, 0, 0.25))
"""The initial eye and target positions."""


class WorldView:
    def __init__(self, page: Page, env: TidyEnv) -> None:
        self._page, self._env = page, env
        page.set_viewpoint(*(_FURNITURE_VIEWPOINT if env.cell.has_furniture else _TABLE_VIEWPOINT))
        page.show_axes(_AXIS_LENGTH)

    def load_scene(self) -> None:
        """Replace the meshes with those of the environment's current scene."""
        page, world = self._page, self._env.world
        base, moving_parts = build_robot_meshes(world.cell)
        page.scene.remove_by_name("/world")
        page.show_mesh("/world/base", base)
        for index, body in enumerate(world.scene.fixtures):
            page.show_mesh(f"/world/fixture{index}", body.shape.mesh, body.pose)
        meshes = [body.shape.mesh for body in (*world.scene.objects, *world.scene.link_bodies)] + moving_parts
        self._handles = [page.show_mesh(f"/world/part{index}", mesh) for index, mesh in enumerate(meshes)]

    def update_poses(self) -> None:
        page, world = self._page, self._env.world
        link_poses = [body.pose for body in get_current_scene(world).link_bodies]
        poses = [*world.poses, *link_poses, *compute_robot_mesh_poses(world.cell, world.joint_positions)]
        markers = compute_goal_markers(self._env.goal, world)
        with page.server.atomic():
            for handle, pose in zip(self._handles, poses, strict=True):
                set_handle_pose(handle, pose)
            page.show_boxes("/goal_boxes", markers.boxes, markers.colors, thickness=2.5)
            page.show_lines("/goal_lines", markers.lines, [TARGET_COLOR] * len(markers.lines), thickness=2.5)
