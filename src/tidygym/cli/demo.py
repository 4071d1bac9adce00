"""`tidygym demo`."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from tidygym import ENV_IDS
from tidygym.cli.episode_options import AgentArgs, resolve_task_id
from tidygym.cli.report import Report
from tidygym.errors import check_integer, check_seed

_TIDY_SEED = 5
"""A short medium episode of the test split that the scripted agent solves."""
_TIDY_SPEED = 2
"""Its episodes are several times as long as the others, and rendering takes most of the demo's time."""


@dataclass(frozen=True, kw_only=True)
class Args(AgentArgs):
    """Record a video of one episode: the scene beside the robot's observations and decisions."""

    env_id: Annotated[str, arg(name="task")] = ""
    """tidy, stow, rearrange or another task's name, an environment id, or MODULE:ID for a custom task. Default: tidy,
    or stow with a trained agent or with your own meshes.
    """
    out: Path = Path("tidygym-demo")
    """The directory for the video."""
    agent: str = "scripted"
    """scripted (camera only), oracle (true state), learned, your policy's MODULE:CLASS, or the path of a trained
    agent or of a Stable-Baselines3 zip.
    """
    seed: int | None = None
    """Default: 0, or for Tidy that of a short episode which the scripted agent solves."""
    camera: Literal["kinect_v1", "xtion", "sr305", "ideal"] | None = None
    """Default: the camera of a trained agent or of the cell file, otherwise kinect_v1."""
    speed: int | None = None
    """Playback speed as a multiple of real time. Default: 2 for Tidy, otherwise 1."""

    def get_env_id(self) -> str:
        # Most trained models cannot run Tidy, and meshes that suffice for Stow may not fill its scenes.
        is_trained = (
            self.agent not in ("scripted", "oracle", "naive", "random", "idle") and ":" not in self.agent
        )
        needs_stow = is_trained or self.furniture or self.objects
        return resolve_task_id(self.env_id or ("stow" if needs_stow else "tidy"))

    @property
    def video_path(self) -> Path:
        """The task's name in lower case, without its module, namespace and version, in `out`."""
        return self.out / f"{re.sub(r'.*[:/]|-v\d+$', '', self.get_env_id()).lower()}.mp4"

    @property
    def output_files(self) -> dict[str, Path | None]:
        return {"out": self.video_path}


def run(args: Args) -> Report:
    from numba.core.event import install_listener

    from tidygym.cli.compilation_progress import CompilationReporter
    from tidygym.envs.registry import make_registered_env
    from tidygym.evaluation.diagnosis import classify_failure
    from tidygym.evaluation.video_recording import record_episode

    video_path, env_id = args.video_path, args.get_env_id()
    is_tidy = env_id == ENV_IDS["tidy"]
    speed = (_TIDY_SPEED if is_tidy else 1) if args.speed is None else args.speed
    seed = (_TIDY_SEED if is_tidy else 0) if args.seed is None else args.seed
    check_seed(seed)
    check_integer("speed", speed, 1, 100)
    options = args.resolve_env_options(split="test", **{"camera": args.camera} if args.camera else {})
    print(f"Recording {env_id} with the {args.agent} agent.", file=sys.stderr)
    with (
        install_listener("numba:compile", CompilationReporter()),
        make_registered_env(env_id, **options | {"render_mode": "rgb_array"}) as env,
    ):
        # Tidy's instruction states the whole goal, and markers would hide its many objects.
        quality = options.get("render_quality", "full")
        episode = record_episode(
            env, args.agent, seed, video_path, quality=quality, show_goal=not is_tidy, speed=speed
        )
        success, step_count = episode.info["is_success"], len(episode.actions)
        failure_reason = None if success else ": ".join(classify_failure(episode))
    instruction = episode.info["instruction"]
    rows = [
        ("Task", env_id),
        ("Instruction", instruction),
        ("Result", f"{'done' if success else 'failed'} after {step_count} steps"),
    ]
    rows += [("Why", failure_reason)] if failure_reason else []
    return Report(
        {
            "instruction": instruction,
            "success": success,
            "steps": step_count,
            "why": failure_reason,
            "video": str(video_path),
        },
        rows,
        notes=[f"Video: {video_path}"],
    )
