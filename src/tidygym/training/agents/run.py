"""`train agent`: select a training method for a task, run it and export the policy."""

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm

from tidygym.agents.expert_policy import has_expert_policy
from tidygym.envs.controls import SkillControl
from tidygym.envs.digests import compute_env_digests
from tidygym.envs.env import TidyEnv
from tidygym.envs.goal_env import GoalEnv
from tidygym.envs.registry import make_registered_env
from tidygym.envs.vector.env import TidyVectorEnv
from tidygym.errors import InputError, check_choice
from tidygym.io.checkpoints import load_checkpoint
from tidygym.io.digests import compute_digest
from tidygym.io.files import replacing
from tidygym.perception.onnx_model import find_model_file
from tidygym.training.agents import algorithms
from tidygym.training.agents.curve import LearningCurve
from tidygym.training.agents.imitation import OFFSET_HEAD_NAME, train_imitation_policy
from tidygym.training.agents.reinforcement import train_rl_policy
from tidygym.training.agents.seeds import compute_first_seed
from tidygym.training.loop import CHECKPOINT_FILE, TrainingRun
from tidygym.training.sb3_vec_env import SB3VecEnv

METHODS = ("imitation", "visual", "ppo", "sac", "tqc")
_FINE_TUNING_LEARNING_RATE = 3e-5


@dataclass(frozen=True)
class TrainingConfig:
    """`options` are `gym.make` arguments. The fields after them are the command options of the same names.

    `start` is the directory of a run to fine-tune, `demos` is a Minari data set for imitation, and
    `demonstrations` is the number of oracle episodes for the visual agent.
    """

    env_id: str
    method: str
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    start: Path | None = None
    demos: Path | None = None
    demonstrations: int = 1000

    @classmethod
    def from_options(
        cls, env_id: str, method: str | None, options: dict[str, Any], **fields: Any
    ) -> TrainingConfig:
        """Validate the arguments. `method` and the control mode default to the fastest to train for the task.

        With `demos`, the defaults are imitation, and the observation and control options of the demonstrations.
        """
        if fields.get("demos"):
            from tidygym.demonstrations.minari_dataset import read_interface_options

            method, options = method or "imitation", read_interface_options(fields["demos"]) | options
        with make_registered_env(env_id, **options) as env:
            task = cast(TidyEnv, env.unwrapped).task
        supports_visual = type(task).__name__ in ("Stow", "Rearrange") or task.hint == "picture"
        method = method or (
            "visual" if supports_visual and not {"obs_mode", "control"} & set(options) else "imitation"
        )
        check_choice("method", method, METHODS)
        if method == "visual" and (not supports_visual or {"obs_mode", "control"} & set(options)):
            raise InputError("--method visual supports only Stow and Rearrange, without obs_mode or control")
        if fields.get("demos") and method != "imitation":
            raise InputError("--demos requires --method imitation")
        if method != "visual":
            control = "cartesian" if task.hint == "position" else "primitive"
            options = {"obs_mode": "state", "control": control} | options
            options = (
                {"image_size": [128, 128]} if options["obs_mode"] in ("depth", "rgb", "rgbd") else {}
            ) | options
        return cls(env_id, method, options, **fields)

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "env_id": self.env_id,
            "method": self.method,
            "options": json.dumps(self.options, sort_keys=True),
        }

    @property
    def start_path(self) -> Path | None:
        """The file of the run `start` that holds its weights."""
        name = "model.onnx" if self.method == "visual" else CHECKPOINT_FILE
        return self.start and find_model_file(self.start, name)

    def compute_data_digests(self) -> dict[str, str]:
        """Return the content digest of each option that names files."""
        with make_registered_env(self.env_id, **self.options) as env:
            digests = compute_env_digests(cast(TidyEnv, env.unwrapped), self.options)
        if self.start_path:
            digests["--start"] = compute_digest(self.start_path)
        if self.demos:
            paths = sorted(path for path in (self.demos / "data").rglob("[!.]*") if path.is_file())
            digests["--demos"] = compute_digest([path for path in paths if path.name != "metadata.json"])
        return digests

    @property
    def policy_options(self) -> dict[str, Any]:
        """The options stored with an exported policy: those that define its observations and actions."""
        names = (
            "obs_mode",
            "perception",
            "control",
            "image_size",
            "camera",
            "cameras",
            "segmentation",
            "point_cloud",
            "render_quality",
            "robot",
        )
        return {name: value for name, value in self.options.items() if name in names}


def train_agent(config: TrainingConfig, run: TrainingRun) -> tuple[Path, dict[str, float]]:
    """Train an agent, and return the ONNX model path and the last point of the learning curve."""
    model_path, seed = run.output_directory / "model.onnx", compute_first_seed(config.seed)
    if config.method == "visual":
        from tidygym.training.agents.visual.run import train_visual_policy

        seeds = range(seed, seed + config.demonstrations)
        return model_path, train_visual_policy(
            config.env_id, config.options, seeds, run, model_path, config.start_path
        )
    with make_registered_env(config.env_id, **config.options) as env:
        unwrapped_env, observation = cast(TidyEnv, env.unwrapped), env.reset(seed=0)[0]
        assert env.spec is not None and env.spec.max_episode_steps is not None
        uses_skills = isinstance(unwrapped_env.control, SkillControl)
        horizon = env.spec.max_episode_steps
        env_id = env.spec.id
    if config.method == "imitation" and not (config.demos or has_expert_policy(unwrapped_env)):
        raise InputError(f"imitation on {config.env_id} requires control=primitive or --demos")
    episodes: Any = ()
    if config.demos:
        from tidygym.demonstrations.minari_dataset import read_demonstrations

        episodes = read_demonstrations(config.demos, env_id, unwrapped_env)
    envs = _create_training_envs(config, unwrapped_env, 8 if uses_skills else 16)
    try:
        start_checkpoint = load_checkpoint(config.start_path) if config.start_path else {}
        model = algorithms.create_algorithm(
            config.method,
            envs,
            horizon,
            config.seed % 2**32,
            _is_reward_shaped(config, unwrapped_env),
            (run.read_checkpoint() or start_checkpoint).get("parameters", {}).get("policy"),
        )
        curve = LearningCurve(run)
        envs.seed(seed + curve.step_count)
        if config.start:
            _load_initial_policy(model, config, start_checkpoint)
        if config.method == "imitation":
            train_imitation_policy(model, run, curve, episodes)
        else:
            train_rl_policy(model, run, curve)
        with replacing(run.output_directory / "sb3.zip") as temporary_path:
            model.save(temporary_path, exclude=["lr_schedule"])
        algorithms.export_policy(model.policy, observation, env_id, config.policy_options, model_path)
    finally:
        envs.close()
    return model_path, curve.finalize_outputs()


def _is_reward_shaped(config: TrainingConfig, env: TidyEnv) -> bool:
    """Return whether to use `compute_shaped_rewards`, which is for moving an object to a position step by step."""
    is_default_reward = config.method != "imitation" and "reward" not in config.options
    moves_object = isinstance(env, GoalEnv) and env.task.max_objects > 0
    return is_default_reward and moves_object and not isinstance(env.control, SkillControl)


def _create_training_envs(config: TrainingConfig, reference_env: TidyEnv, env_count: int) -> SB3VecEnv:
    """Create environments with the reward that `config.method` needs, unless `config.options` sets `reward`."""
    is_goal_env = isinstance(reference_env, GoalEnv)
    uses_her = is_goal_env and config.method != "ppo"
    is_sparse = config.method == "imitation" or uses_her or _is_reward_shaped(config, reference_env)
    options: dict[str, Any] = ({} if is_sparse else {"reward": "dense"}) | config.options
    # Imitation's expert reads the environments directly, and a `GoalEnv` is too fast to gain from workers.
    process_count = 1 if config.method == "imitation" or is_goal_env else None
    create_env = partial(gym.make, gym.spec(config.env_id.rpartition(":")[2]), **options)
    return SB3VecEnv(TidyVectorEnv(create_env, env_count, process_count))


def _load_initial_policy(model: BaseAlgorithm, config: TrainingConfig, checkpoint: dict[str, Any]) -> None:
    actual_policy_type, expected_policy_type = (
        (identity.get("env_id"), str(identity.get("method")).replace("imitation", "ppo"))
        for identity in (checkpoint["identity"], config.identity)
    )
    state_dict = checkpoint["parameters"]["policy"] if "parameters" in checkpoint else checkpoint["model"]
    state_dict = {
        name.removeprefix("policy."): value
        for name, value in state_dict.items()
        if OFFSET_HEAD_NAME not in name
    }
    actual_shapes, expected_shapes = (
        {name: value.shape for name, value in state.items()}
        for state in (state_dict, model.policy.state_dict())
    )
    if actual_policy_type != expected_policy_type or actual_shapes != expected_shapes:
        raise InputError(
            f"{config.start} has a policy for {checkpoint['identity']}, which is incompatible with {config.identity}"
        )
    model.policy.load_state_dict(state_dict)
    model.lr_schedule = lambda _: _FINE_TUNING_LEARNING_RATE
