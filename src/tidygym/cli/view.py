"""`tidygym view`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tyro.conf import Positional

from tidygym.cli.episode_options import EpisodeArgs
from tidygym.cli.pages import PageArgs, serve_page
from tidygym.cli.report import Report
from tidygym.errors import InputError, check_integer

if TYPE_CHECKING:
    from tidygym.browser.page import Page

_FIRST_RECORDING_SEED = 10_000_000  # above the default seeds of `evaluate`, `benchmark` and `collect`


@dataclass(frozen=True, kw_only=True)
class Args(EpisodeArgs, PageArgs):
    """Show a live environment, a data set, a recording or a mesh in the browser."""

    env_id: Positional[str]
    """An id such as tidygym/Stow-v0, MODULE:ID, or the path of a native data set, recording or furniture mesh."""
    agent: str = "oracle"
    """Initially selected agent. MODULE:CLASS, or the path of a trained agent or zip, is added to the list."""
    seed: int | None = None  # type: ignore[assignment]
    """Seed of the episode. Default: 0, as in `evaluate`, or with --record one that no other command uses."""
    split: Literal["train", "val", "test"] | None = None  # type: ignore[assignment]
    """Shape split to sample from. Default: test, or train with --record."""
    record: Path | None = None
    """Directory in which the Save button stores episodes. `tidygym convert` makes a LeRobot data set of them."""

    @property
    def output_directory(self) -> Path | None:
        return self.record


def run(args: Args) -> Report:
    with args.open_page(args.env_id) as page:
        is_env_id = ("-v" in args.env_id or ":" in args.env_id) and not Path(args.env_id).exists()
        (_show_env if is_env_id else _show_path)(args, page)
    return Report({"shown": args.env_id}, [])


def _show_env(args: Args, page: Page) -> None:
    from tidygym.agents.agent_registry import AGENT_NAMES
    from tidygym.browser.live import MAX_SEED, LivePage
    from tidygym.demonstrations.sources import EnvDescription, TrajectoryDirectory
    from tidygym.envs.registry import make_registered_env

    options = args.resolve_env_options(split=args.split or ("train" if args.record else "test"))
    if args.record and options.get("control") == "primitive":
        raise InputError("--record requires cartesian or joint control, not primitive")
    output = TrajectoryDirectory(args.record, EnvDescription(args.env_id, options)) if args.record else None
    default_seed = _FIRST_RECORDING_SEED + output.count_trajectories() if output else 0
    check_integer("seed", seed := default_seed if args.seed is None else args.seed, 0, MAX_SEED)
    agent_names, perturbations = list(dict.fromkeys([args.agent, *AGENT_NAMES])), args.get_perturbations()
    with make_registered_env(args.env_id, **options) as env:
        live_page = LivePage(page, env, agent_names, seed, perturbations, output)
        serve_page(page)
        live_page.stop_agent()


def _show_path(args: Args, page: Page) -> None:
    from tidygym.assets.loaders.mesh_files import load_mesh
    from tidygym.browser.viewer import show_frames, show_mesh

    if args.record:
        raise InputError(f"--record requires an environment id, not {args.env_id}")
    if (path := Path(args.env_id)).is_dir():
        if not (frames := _open_directory(path)):
            raise InputError(f"{path} contains no scenes")
        show_frames(page, len(frames), frames.__getitem__)
    else:
        show_mesh(page, load_mesh(path, args.mesh))
    serve_page(page)


def _open_directory(path: Path) -> Sequence[Any]:
    """Return the samples of a native data set, or the frames of a recording."""
    from tidygym.datasets.formats.native import Dataset, is_native_dataset
    from tidygym.sim2real.cameras.recording import Recording

    if is_native_dataset(path):
        return Dataset(path)
    if (path / "camera.json").exists() and (path / "rgb").exists():
        return Recording(path)
    raise InputError(
        f"{path} is not in a format that `view` reads. A data set must be in the native format, not BOP, COCO, YOLO, "
        "VoteNet or mmdet3d: view the directory that it was exported from, or generate it with `--format native`. "
        "A recording needs camera.json, rgb/ and depth/. For a mesh, pass its file."
    )
