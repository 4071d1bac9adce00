"""Tracks: what an agent may observe, and how it commands the robot."""

from dataclasses import dataclass, field
from typing import Any

from tidygym.agents.agent_registry import has_camera_policy, resolve_env_options
from tidygym.envs.camera_specs import list_cameras
from tidygym.errors import InputError, check_choice
from tidygym.evaluation.benchmark.suite import SUITE, SuiteTask

TRACKS = ("state-step", "state-primitive", "camera-step", "camera-primitive")
PRIVILEGED_AGENT = "oracle"
"""It reads the simulator and the `Goal`, which no observation contains."""
_BLIND_AGENTS = ("random", "idle")
"""They read no observation, and so belong to every track."""
INTERFACE_OPTIONS = (
    "obs_mode",
    "perception",
    "control",
    "image_size",
    "cameras",
    "render_quality",
    "segmentation",
    "point_cloud",
)
"""The `gym.make` arguments that an agent may select. All others could change the task, the robot or the sensor."""


@dataclass(frozen=True)
class AgentInterface:
    """An agent's `gym.make` arguments in one task, or the reason why it cannot run there."""

    options: dict[str, Any] = field(default_factory=dict)
    ignored_options: tuple[str, ...] = ()
    """The names of the agent's other arguments, which the benchmark does not apply."""
    reads_state: bool = False
    unsupported_reason: str = ""

    @property
    def control(self) -> str:
        return "primitive" if self.options.get("control") == "primitive" else "step"


def resolve_track(agent: str, track: str | None) -> tuple[str, dict[str, AgentInterface]]:
    """Return the track of `agent`, and its interface in each task of the suite, by name.

    Without `track`, it is the strictest that the agent satisfies. Raise `InputError` if it can run no task.
    """
    check_choice("track", track, (*TRACKS, None))
    is_primitive = track is not None and track.endswith("primitive")
    interfaces = {name: resolve_interface(agent, task, is_primitive) for name, task in SUITE.items()}
    supported = [interface for interface in interfaces.values() if not interface.unsupported_reason]
    if supported:
        reads_state = agent in _BLIND_AGENTS or any(interface.reads_state for interface in supported)
        track = track or f"{'state' if reads_state else 'camera'}-{supported[0].control}"
        interfaces = {name: _enforce_track(interface, track) for name, interface in interfaces.items()}
    reasons = [interface.unsupported_reason for interface in interfaces.values()]
    if track is None or all(reasons):
        raise InputError(reasons[0])
    return track, interfaces


def check_interface_options(options: dict[str, Any]) -> None:
    """Raise `InputError` unless `options` has only `INTERFACE_OPTIONS`, and selects its cameras by name."""
    for name in options:
        check_choice("option of an agent:", name, INTERFACE_OPTIONS)
    if not all(isinstance(camera, str) for camera in list_cameras(options.get("cameras", ()))):
        raise InputError(
            f"in the benchmark, cameras must be names of built-in cameras, not {options['cameras']!r}"
        )


def resolve_interface(agent: str, task: SuiteTask, is_primitive: bool = False) -> AgentInterface:
    """Return the interface of `agent` in `task`. `is_primitive` selects the control of an agent that names none."""
    try:
        requested = resolve_env_options(agent, task.env_id, {})
        options = {name: value for name, value in requested.items() if name in INTERFACE_OPTIONS}
        check_interface_options(options)
        is_camera_policy = has_camera_policy(agent, task.env_id)
    except InputError as error:
        return AgentInterface(unsupported_reason=str(error))
    if is_primitive and not is_camera_policy:  # a camera policy requires step control
        options.setdefault("control", "primitive")
    has_true_observations = (
        options.get("obs_mode", "state") == "state"
        or options.get("perception") == "truth"
        or bool(options.get("segmentation"))
    )
    reads_state = has_true_observations and not is_camera_policy and agent not in _BLIND_AGENTS
    return AgentInterface(options, tuple(sorted(requested.keys() - options)), reads_state)


def _enforce_track(interface: AgentInterface, track: str) -> AgentInterface:
    observation, control = track.split("-")
    if interface.unsupported_reason:
        return interface
    if interface.reads_state and observation == "camera":
        return AgentInterface(
            unsupported_reason=f"the track {track} excludes true state, which this agent receives: it needs an "
            'obs_mode other than "state", without perception="truth" or segmentation'
        )
    if interface.control != control:
        return AgentInterface(
            unsupported_reason=f"the track {track} excludes {interface.control} control, which this agent uses"
        )
    return interface
