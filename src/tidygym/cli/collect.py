"""`tidygym collect`."""

from dataclasses import dataclass
from typing import Literal

from tidygym.cli.demonstration_options import DatasetArgs, report_dataset, report_interruption
from tidygym.cli.episode_options import AgentArgs
from tidygym.cli.report import Report, show_progress
from tidygym.errors import check_integer, check_seed, require_extra


@dataclass(frozen=True, kw_only=True)
class Args(AgentArgs, DatasetArgs):
    """Save an agent's successful episodes as a Minari or a LeRobot data set."""

    format: Literal["minari", "lerobot"] = "minari"
    """minari stores every observation without loss. lerobot stores a video for each camera, and the true state."""
    episodes: int = 100
    seed: int | None = None
    """Seed of the first episode. Default: that of a resumed run, or 2,000,000, above those of `benchmark`."""
    motion: Literal["planned", "varied"] | None = None
    """varied smooths the oracle's motion and varies its grasps, paths and speeds. It is the default for lerobot."""
    perturb: float = 0.0
    """Fraction of the episodes in which the gripper is pushed or drops its object, so that the agent recovers."""


def run(args: Args) -> Report:
    from tidygym.demonstrations.collection import CollectionConfig, Workers, get_default_seed

    check_integer("episodes", args.episodes, 1, 1_000_000)
    check_seed(seed := get_default_seed(args.out) if args.seed is None else args.seed)
    if is_lerobot := args.format == "lerobot":
        with require_extra("lerobot", "--format lerobot"):
            from tidygym.demonstrations.lerobot_export import collect_lerobot_dataset as collect_dataset
    else:
        with require_extra("learn", "collecting"):
            from tidygym.demonstrations.minari_dataset import collect_minari_dataset as collect_dataset

    options = args.get_env_options() if is_lerobot else args.resolve_env_options()
    is_varied = is_lerobot and args.agent == "oracle" and options.get("control") != "primitive"
    motion = args.motion or ("varied" if is_varied else "planned")
    config = CollectionConfig(
        args.env_id,
        options,
        args.agent,
        args.episodes,
        seed,
        args.format,
        motion,
        args.perturb,
        args.actions,
    )
    with report_interruption(), show_progress("Episodes", args.episodes) as update_progress:
        summary = collect_dataset(config, args.out, Workers(args.jobs, args.ray), update_progress)
    return report_dataset(summary, args.format)
