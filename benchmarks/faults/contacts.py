"""Measure the contact forces and the drops in an emulated cell."""

from collections import Counter

from tidygym.physics.engine import pybullet
from tidygym.sim2real.emulation.plant import Plant
from tidygym.skills import MAX_DROP_HEIGHT
from tidygym.tool_pose import ToolPose

_GRASP_WINDOW = 40  # steps around a grasp in which its object and that object's support may be touched
_MAX_CLOSED_OPENING = 0.001  # m; a command below this closes the gripper
_SUPPORT_GAP = 0.005  # m by which the closing fingers may lift an object


class ContactRecorder:
    """Measures the plant's contact forces after each step, and the height of each release."""

    def __init__(self, plant: Plant) -> None:
        self._world, self._grip = plant.episode.unwrapped_env.world, plant.episode.robot.grip
        self.drop_count, self._step = 0, 0
        self._contacts: list[tuple[int, str, float]] = []
        self._permitted_steps: dict[str, list[int]] = {}
        self._held_ids: list[int] = []
        self.max_landing_force = 0.0
        """Newtons of a moving, open gripper on any object. `find_max_contact` exempts one that it then grasps."""
        self._is_open, self._is_moving = True, False
        plant.episode.on_step = self._record_step
        vars(plant.episode.robot)["grip"] = self._record_grip
        self.blocked_move_count, self._move = 0, plant.episode.robot.move
        vars(plant.episode.robot)["move"] = self._record_move

    def find_max_contact(self) -> tuple[float, str]:
        """Return the largest force on anything but a grasped object and its support, and the body that it acted on."""
        forbidden_contacts = (
            (force, name)
            for step, name, force in self._contacts
            if all(abs(step - other) > _GRASP_WINDOW for other in self._permitted_steps.get(name, ()))
        )
        return max(forbidden_contacts, default=(0.0, ""))

    def _find_held_ids(self) -> list[int]:
        world = self._world
        return [
            body_id
            for index, body_id in enumerate(world._object_ids)
            if world.get_grasp_contacts(index) is not None
        ]

    def _format_body_name(self, body_id: int) -> str:
        world = self._world
        if body_id in world._object_ids:
            return f"object {world._object_ids.index(body_id)}"
        return "tool" if body_id == world._tool_id else f"fixture {body_id}"

    def _record_step(self) -> None:
        world, held_ids, self._step = self._world, self._find_held_ids(), self._step + 1
        forces = Counter[str]()
        for body_id in (world._tool_id, *held_ids):
            for contact in pybullet.getContactPoints(body_id, physicsClientId=world._client):
                name = self._format_body_name(contact[2])
                if body_id in held_ids and contact[7][2] > 0.7:
                    self._permitted_steps.setdefault(name, []).append(self._step)
                elif name != "tool":
                    # A side contact with the furniture is not one with the support, even if it is one body.
                    is_side_contact = contact[2] not in world._object_ids and contact[7][2] <= 0.7
                    forces[name + " (side or underside)" * is_side_contact] += contact[9]
        if self._is_open and self._is_moving:
            object_forces = (force for name, force in forces.items() if name.startswith("object"))
            self.max_landing_force = max(self.max_landing_force, *object_forces, 0.0)
        new_ids, self._held_ids = set(held_ids) - set(self._held_ids), held_ids
        for body_id in (
            *held_ids,
            *(i for new_id in new_ids for i in self._find_support_ids(new_id, _SUPPORT_GAP)),
        ):
            self._permitted_steps.setdefault(self._format_body_name(body_id), []).append(self._step)
        self._contacts += [(self._step, name, force) for name, force in forces.items() if force > 1]

    def _record_move(self, target: ToolPose, speed: float) -> bool:
        """The arms have no contact forces. The simulator blocks a move that brings them within 2 cm of a fixture."""
        self._is_moving = True
        has_arrived, self._is_moving = self._move(target, speed), False
        self.blocked_move_count += not has_arrived
        return has_arrived

    def _record_grip(self, opening: float) -> None:
        world = self._world
        for held_id in self._find_held_ids() if opening > world.joint_positions[-2:].sum() else ():
            self.drop_count += not self._find_support_ids(held_id, MAX_DROP_HEIGHT)
        self._is_open = opening > _MAX_CLOSED_OPENING
        self._grip(opening)

    def _find_support_ids(self, body_id: int, max_gap: float) -> list[int]:
        """Return the bodies that are at most `max_gap` metres below the object `body_id`."""
        client = self._world._client
        return [
            other_id
            for other_id in set(range(pybullet.getNumBodies(client))) - {body_id, self._world._tool_id}
            if any(
                point[7][2] > 0.3
                for point in pybullet.getClosestPoints(body_id, other_id, max_gap, physicsClientId=client)
            )
        ]
