"""`tidygym episode`."""

from dataclasses import asdict, dataclass
from pathlib import Path

from tyro.conf import Positional

from tidygym.cli.report import CommandArgs, Report
from tidygym.errors import InputError, check_choice


@dataclass(frozen=True, kw_only=True)
class Args(CommandArgs):
    """Load one episode of a benchmark result, check that its scene is unchanged, and run it again."""

    result: Positional[Path]
    """The directory of a run, or its result.json."""
    task: str
    """A task of the result, such as stow or tidy-hard."""
    seed: int
    agent: str | None = None
    """Default: the result's agent, if it is built in. Code that a result names is never loaded without this option."""
    video: Path | None = None
    """Record the episode to this MP4 file."""

    @property
    def output_files(self) -> dict[str, Path | None]:
        return {"video": self.video}


def run(args: Args) -> Report:
    from tidygym.agents.agent_registry import AGENT_NAMES
    from tidygym.agents.episode_loop import run_episode
    from tidygym.agents.perturbations import PerturbationConfig
    from tidygym.evaluation.benchmark.results import StoredResult, load_episode
    from tidygym.evaluation.benchmark.suite import SUITE
    from tidygym.evaluation.benchmark.tracks import resolve_interface
    from tidygym.evaluation.diagnosis import classify_failure
    from tidygym.evaluation.html_report import format_replay_command
    from tidygym.evaluation.video_recording import record_episode

    if args.video:
        check_choice("format of --video:", args.video.suffix.lower(), (".mp4",))
    request, recorded = StoredResult.from_path(args.result).find_episode(args.task, args.seed)
    if args.agent is None and request.agent not in AGENT_NAMES:
        raise InputError(f"the result's agent is {request.agent!r}; to load its code, pass it as --agent")
    agent, task = args.agent or request.agent, SUITE[request.task]
    options = request.options if agent == request.agent else resolve_interface(agent, task).options
    with load_episode(args.result, args.task, args.seed, options)[0] as env:
        episode = (
            record_episode(env, agent, args.seed, args.video)
            if args.video
            else run_episode(env, agent, args.seed)
        )
        cause, reason = ("", "") if episode.info["is_success"] else classify_failure(episode)
    replayed = {"success": not cause, "cause": cause, "reason": reason, "steps": len(episode.actions)}
    stored = {key: value for key, value in asdict(recorded).items() if key in replayed}
    command = format_replay_command(
        task.env_id, agent, args.seed, options | task.env_options, PerturbationConfig()
    )
    return Report(
        {
            "instruction": episode.info["instruction"],
            "recorded": stored,
            "replayed": replayed,
            "view": command,
        },
        [(key.capitalize(), str(stored[key]), str(value)) for key, value in replayed.items()],
        ("", "Recorded", "Replayed"),
        [f"Instruction: {episode.info['instruction']}", f"In the browser: {command}"]
        + [f"Video: {args.video}"] * bool(args.video),
    )
