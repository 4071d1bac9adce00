"""Run a Stable-Baselines3 algorithm for a time budget, with checkpoints."""

import math
from typing import override

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from tidygym.training.agents.curve import LearningCurve
from tidygym.training.loop import TrainingRun

_DECAY_FRACTION = 0.4
"""The final fraction of the time budget, over which the learning rate decays."""


def train_rl_policy(model: BaseAlgorithm, run: TrainingRun, curve: LearningCurve) -> None:
    """Train `model` for `run.minutes`. Resuming restores the networks and optimisers, but not the replay buffer."""
    log_temperature = getattr(model, "log_ent_coef", None)
    if checkpoint := run.read_checkpoint():
        model.set_parameters(checkpoint["parameters"], device=model.device)
        if log_temperature is not None:
            log_temperature.data.fill_(checkpoint["temperature"])
        # Skip the warm-up before `learning_starts`, in which SB3 takes random actions.
        model.num_timesteps = getattr(model, "learning_starts", 0) * bool(checkpoint["line"]["steps"])
    first_update_timestep, learning_rate = model.num_timesteps * 2, model.lr_schedule(1.0)
    model.lr_schedule = lambda _: learning_rate * max(min((1 - curve.progress) / _DECAY_FRACTION, 1), 0.02)
    model.set_logger(Logger(None, []))
    gradient_steps, last_checkpoint_time = getattr(model, "gradient_steps", 0), -math.inf

    def save_state() -> None:
        state = {
            "parameters": model.get_parameters(),
            "temperature": log_temperature is not None and log_temperature.item(),
        }
        run.write_checkpoint({"steps": curve.step_count, "seconds": curve.elapsed_seconds}, state)

    class ProgressCallback(BaseCallback):
        @override
        def _on_step(self) -> bool:
            nonlocal last_checkpoint_time
            if curve.elapsed_seconds > last_checkpoint_time + run.checkpoint_interval:
                last_checkpoint_time = curve.elapsed_seconds
                save_state()
            if gradient_steps:
                can_update = model.num_timesteps > first_update_timestep
                model.gradient_steps = gradient_steps * can_update  # type: ignore[attr-defined]
            curve.record_step(self.locals["dones"], self.locals["infos"])
            curve.log_metrics(
                {
                    name: float(value)
                    for name, value in model.logger.name_to_value.items()
                    if name.startswith("train/")
                }
            )
            if run.on_progress:
                run.on_progress(curve.elapsed_seconds)
            return curve.progress < 1

    if curve.progress < 1:
        model.learn(2**60, ProgressCallback(), log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        save_state()
