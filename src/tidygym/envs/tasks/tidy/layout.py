"""The parts of a Tidy episode, from which its scene and its goal are assembled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tidygym.arrangement import Arranged
from tidygym.assets.attributes import find_up_axes
from tidygym.geometry import Array, Box
from tidygym.goal import Goal, JointAt
from tidygym.rules import Rule
from tidygym.scene import Body, Scene
from tidygym.shape import Shape


@dataclass(eq=False)
class Target:
    """An object that must end in one of `volumes`. The remaining fields are those of `Arranged`.

    `final_pose` (4, 4) is its part of the arrangement that was constructed to show that a solution exists.
    """

    shape: Shape
    volumes: Sequence[Box]
    final_pose: Array
    up_axes: Array | None = None
    lateral_axis: Array | None = None
    is_stacked: bool = False

    def require_upright(self) -> None:
        self.up_axes = find_up_axes(self.shape)


@dataclass(eq=False)
class Layout:
    """`objects` starts with the initial bodies of `targets`, in their order. All later ones must stay."""

    fixtures: list[Body]
    rules: list[Rule]
    targets: list[Target]
    objects: list[Body] = field(default_factory=list)

    def create_scene(self, world_from_camera: Array, max_objects: int) -> Scene:
        """Clutter, which is last, is omitted beyond `max_objects`."""
        return Scene(self.fixtures, self.objects[:max_objects], world_from_camera)

    def create_goal(self, scene: Scene, instruction: str) -> Goal:
        conditions = [
            self._create_condition(scene, index, target) for index, target in enumerate(self.targets)
        ]
        target_poses = np.concatenate(
            [[t.final_pose for t in self.targets], scene.poses[len(self.targets) :]]
        )
        joint_conditions = map(JointAt, range(len(scene.joints)))
        return Goal([*conditions, *joint_conditions], target_poses=target_poses, instruction=instruction)

    def _create_condition(self, scene: Scene, index: int, target: Target) -> Arranged:
        condition = Arranged(index, target.volumes, target.up_axes, target.lateral_axis)
        peers = [i for i, body in enumerate(scene.objects) if body.shape.category == target.shape.category]
        return replace(condition, stack_indices=[i for i in peers if i != index and target.is_stacked])
