"""Decode the visual agent's outputs into pick-and-place proposals, and merge and rank them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tidygym.agents.learned.height_map import (
    ANGLE_BIN_COUNT,
    ANGLE_CHANNELS,
    BASE_OFFSET_CHANNELS,
    HEIGHT_CHANNEL,
    LENGTH_UNIT,
    OPENING_CHANNEL,
    HeightMapGrid,
)
from tidygym.agents.learned.top_view import TopView
from tidygym.cell import MAX_OPENING, Cell
from tidygym.geometry import Array, make_transform, wrap_angle
from tidygym.skills import Skill
from tidygym.tool_pose import ToolPose

SYMMETRIES = [(mirror, quarter_turns) for mirror in (1, -1) for quarter_turns in range(4)]

# Decoding.
_OPENING_MARGIN = 0.004  # m added to the predicted opening, for regression error
_MIN_OPENING = 0.012  # m, so that a thin object still fits between the fingers
_MIN_TIP_HEIGHT = 0.001  # m; keeps the fingertips off the table
_MAX_YAW_ERROR = math.radians(12)  # that a grasp tolerates
_MIN_VESSEL_OPENING = 0.07  # m; a narrower grasp is not one around a mug
_MUG_RADIUS = 0.04  # m to the wall of a mug that fills the open gripper
_RIM_GRASP_LIFT = 0.015  # m; a mug that is held by its rim tilts towards the palm
_MAX_FLAT_TIP_HEIGHT = 0.004  # m; a higher grasp is not one of a tool that lies on the table
_FLAT_GRASP_SHIFTS = (0.02, -0.02, 0.04, -0.04)  # m; the shortest tool is 12 cm long
_RELEASE_HEIGHT = 0.003  # m above the target, so that the object is not pressed into its support

# Merging the proposals of the symmetric views.
_MIN_MERGED_PROBABILITY = 2e-3  # less probable proposals are noise
SAME_OBJECT_RADIUS = 0.04  # m between base points, below the spacing of objects
_SAME_TARGET_RADIUS = 0.045  # m between targets, which scatter more than base points
_SAME_GRASP_RADIUS = 0.008  # m; an average of more distant grasps may miss the object
_GRASP_SUPPORT_EXPONENT = 0.25  # below 1, so that the move's probability dominates the grasp's
_TIE_BREAK_EXPONENT = 0.05  # near 0, so that it only orders the proposals of one grasp

# Ranking.
_COLOR_SCALE = 40.0  # 8-bit RGB distance at which a proposal's probability is halved
_MIN_DISPLACEMENT = 0.025  # m; a shorter move suggests that the object is already at its target
_AT_GOAL_DISCOUNT = 1e-3  # factor on a move of an object that matches the goal already
_MIN_PENDING_PROBABILITY = 0.02  # above this, a proposal's object counts as yet to be moved
_BLOCKED_DISTANCE = 0.07  # m from a target to a pending object, within which the move must wait
_CLEAR_DISTANCE = 0.13  # m; beyond this, a pending object does not lower the move's rank
_BLOCKED_DISCOUNT = 1e-3  # factor on a blocked move: the last resort
_TEMPORARY_MOVE_DISCOUNT = 0.08  # ranks a temporary placement below free moves, and above blocked ones


@dataclass(frozen=True, eq=False)
class Proposal:
    """`base_point` lies on the object's support, below its center. `target` is its position after the move."""

    probability: float
    tip: Array
    yaw: float
    opening: float
    base_point: Array
    target: Array
    yaw_delta: float
    is_temporary: bool = False

    @property
    def is_stationary(self) -> bool:
        """Whether the object would be set down as it is."""
        return not self.yaw_delta and math.dist(self.base_point[:2], self.target[:2]) < _SAME_GRASP_RADIUS

    def undo_symmetry(self, mirror: int, quarter_turns: int) -> Proposal:
        """Return the world-frame proposal, given that the maps were mirrored and then rotated by `quarter_turns`."""
        world_from_view = np.diag([mirror, 1, 1]) @ make_transform(yaw=quarter_turns * math.pi / 2)[:3, :3]
        return replace(
            self,
            tip=world_from_view @ self.tip,
            yaw=wrap_angle(mirror * (self.yaw + quarter_turns * math.pi / 2), math.pi),
            base_point=world_from_view @ self.base_point,
            target=world_from_view @ self.target,
            yaw_delta=mirror * self.yaw_delta,
        )

    def is_duplicate(self, other: Proposal) -> bool:
        return max(math.dist(self.tip, other.tip), math.dist(self.target, other.target)) < _SAME_GRASP_RADIUS

    def generate_variants(self, viewpoint: Array) -> Iterator[Proposal]:
        """Yield a wide grasp from above, turned so that `viewpoint` (3,) sees both fingers, and then as proposed.

        A finger behind a mug may land on its hidden handle. Grasps of the rim follow, in case the mug is too wide.
        The grasp of a flat tool is also shifted along it, in case a neighbour obstructs or hides a finger.
        """
        lateral_yaw = wrap_angle(math.atan2(*(self.tip - viewpoint)[1::-1]) + math.pi / 2, math.pi)
        if (
            self.opening > _MIN_VESSEL_OPENING
            and abs(wrap_angle(self.yaw - lateral_yaw, math.pi)) > math.pi / 4
        ):
            yield replace(self, yaw=lateral_yaw, opening=MAX_OPENING)
        yield self
        rim_offset = _MUG_RADIUS * np.array([math.cos(lateral_yaw), math.sin(lateral_yaw), 0.0])
        for side in (-1, 1) if self.opening > _MIN_VESSEL_OPENING else ():
            tip = self.tip + side * rim_offset + (0, 0, _RIM_GRASP_LIFT)
            yield replace(self, tip=tip, yaw=lateral_yaw, opening=_MUG_RADIUS)
        axis = np.array([-math.sin(self.yaw), math.cos(self.yaw), 0.0])
        for shift in _FLAT_GRASP_SHIFTS if self.tip[2] < _MAX_FLAT_TIP_HEIGHT else ():
            yield replace(self, tip=self.tip + shift * axis)

    def to_skill(self, cell: Cell) -> Skill:
        start = _make_yawed_pose(cell, self.tip, self.yaw)
        end = _make_yawed_pose(
            cell, self.target + (0, 0, _RELEASE_HEIGHT), start.closing_yaw + self.yaw_delta
        )
        grasp_offset = end.rotation @ start.rotation.T @ (self.tip - self.base_point)
        opening = self.opening if cell.has_proportional_gripper else MAX_OPENING
        return Skill("transfer", start, end.translate(grasp_offset), opening)


def _make_yawed_pose(cell: Cell, position: Array, yaw: float) -> ToolPose:
    """Return the home orientation rotated by `yaw`, or the wrist's limit if `yaw` exceeds it by little."""
    pose = ToolPose(position, make_transform(yaw=yaw)[:3, :3] @ cell.home_pose.rotation)
    joints, error = cell.solve_joints(pose)
    return cell.compute_pose(joints) if error < _MAX_YAW_ERROR else pose


def decode_proposals(
    cell: Cell, grid: HeightMapGrid, probabilities: Array, pick_outputs: Array, place_outputs: Array
) -> Iterator[Proposal]:
    """Decode `probabilities` (K, M), `pick_outputs` (K, C) and `place_outputs` (K, M, C).

    Channels 0 and 1 hold map pixel coordinates, not offsets.
    """
    has_yaw = grid.is_top_view and bool(cell.wrist.joints)

    def decode_point(outputs: Array, min_height: float) -> Array:
        point = grid.unproject_pixels(np.append(outputs[:2], outputs[HEIGHT_CHANNEL] * LENGTH_UNIT))
        return np.maximum(point, (-np.inf, -np.inf, min_height))

    for row, pick, places in zip(
        probabilities, pick_outputs.astype(float), place_outputs.astype(float), strict=True
    ):
        tip, yaw = decode_point(pick, _MIN_TIP_HEIGHT), _decode_angle(pick[ANGLE_CHANNELS][:-1]) * has_yaw
        base_point = tip + pick[BASE_OFFSET_CHANNELS] * LENGTH_UNIT @ grid.map_from_world
        opening = float(
            np.clip(pick[OPENING_CHANNEL] * LENGTH_UNIT + _OPENING_MARGIN, _MIN_OPENING, MAX_OPENING)
        )
        for probability, place in zip(row, places, strict=True):
            keeps_yaw = not has_yaw or place[ANGLE_CHANNELS].argmax() == ANGLE_BIN_COUNT
            yaw_delta = (
                0.0 if keeps_yaw else wrap_angle(_decode_angle(place[ANGLE_CHANNELS][:-1]) - yaw, math.pi)
            )
            yield Proposal(
                float(probability), tip, yaw, opening, base_point, decode_point(place, 0.0), yaw_delta
            )


def merge_proposals(proposals: list[Proposal]) -> list[Proposal]:
    """Average each proposal with its neighbours, because one view can be centimetres off along a tool."""
    proposals = [p for p in proposals if p.probability > _MIN_MERGED_PROBABILITY] or proposals
    tips, base_points, targets = np.array([(p.tip, p.base_point, p.target) for p in proposals]).swapaxes(0, 1)
    probabilities, merged = np.array([p.probability for p in proposals]) + 1e-9, []
    for p in proposals:
        object_weights = probabilities * (
            np.linalg.norm(base_points - p.base_point, axis=1) < SAME_OBJECT_RADIUS
        )
        move_weights = object_weights * (np.linalg.norm(targets - p.target, axis=1) < _SAME_TARGET_RADIUS)
        grasp_weights = object_weights * (np.linalg.norm(tips - p.tip, axis=1) < _SAME_GRASP_RADIUS)
        # The most probable grasp of the most probable move ranks first.
        probability = (
            move_weights.sum()
            / len(SYMMETRIES)
            * (grasp_weights.sum() / object_weights.sum()) ** _GRASP_SUPPORT_EXPONENT
            * (p.probability / grasp_weights.max()) ** _TIE_BREAK_EXPONENT
        )
        merged.append(
            replace(
                p,
                probability=probability,
                tip=np.average(tips, 0, grasp_weights),
                base_point=np.average(base_points, 0, object_weights),
                target=np.average(targets, 0, move_weights),
            )
        )
    return merged


def score_goal_match(view: TopView, proposal: Proposal) -> float:
    """Return a factor from 0 to 1 that penalises very short moves, objects at their goal, and a colour mismatch.

    The network confuses objects of the same shape.
    """
    color_distance = math.dist(
        view.measure_color(0, proposal.base_point), view.measure_color(1, proposal.target)
    )
    return (
        (_AT_GOAL_DISCOUNT if view.is_at_goal(proposal.tip) else 1)
        / (1 + (color_distance / _COLOR_SCALE) ** 4)
        * min(math.dist(proposal.base_point[:2], proposal.target[:2]) / _MIN_DISPLACEMENT, 1) ** 4
    )


def resolve_dependencies(proposals: list[Proposal], view: TopView) -> list[Proposal]:
    """Discount moves whose target is still occupied, and add temporary placements for blocked or refused moves."""
    pending, resolved = [p for p in proposals if p.probability > _MIN_PENDING_PROBABILITY], []
    for proposal in proposals:
        obstacles = [
            p.base_point[:2]
            for p in pending
            if math.dist(p.base_point[:2], proposal.base_point[:2]) > SAME_OBJECT_RADIUS
        ]
        clearance = min((math.dist(proposal.target[:2], obstacle) for obstacle in obstacles), default=1.0)
        discount = np.interp(clearance, (_BLOCKED_DISTANCE, _CLEAR_DISTANCE), (_BLOCKED_DISCOUNT, 1))
        resolved.append(replace(proposal, probability=proposal.probability * discount))
        if proposal in pending:
            resolved.append(
                replace(
                    proposal,
                    probability=_TEMPORARY_MOVE_DISCOUNT * proposal.probability,
                    target=view.find_free_position(proposal.base_point),
                    yaw_delta=0.0,
                    is_temporary=True,
                )
            )
    return resolved


def _decode_angle(logits: Array) -> float:
    """Return the probability-weighted mean angle of the best bin and its two neighbours, in radians."""
    bins = logits.argmax() + np.arange(-1, 2)
    return wrap_angle(
        np.average(bins, weights=np.exp(logits[bins % ANGLE_BIN_COUNT] - logits.max()))
        * math.pi
        / ANGLE_BIN_COUNT,
        math.pi,
    )
