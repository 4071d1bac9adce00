"""`train generalist`: imitation, then rounds of DAgger. Each stage keeps its results, so that a run resumes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from tidygym.agents.learned.generalist.features import DESTINATION_SIZE, OBJECT_SIZE, PAIR_SIZE
from tidygym.agents.learned.generalist.grasps import GRASP_SIZE
from tidygym.agents.learned.generalist.placements import PLACEMENT_SIZE
from tidygym.agents.learned.generalist.words import MAX_WORDS
from tidygym.agents.learned.model import GENERALIST_FORMAT
from tidygym.errors import require_extra
from tidygym.io.files import replacing
from tidygym.io.parallel import run_jobs, split_range
from tidygym.training.agents.generalist.collection import TASKS, CollectionJob, run_collection_job
from tidygym.training.agents.generalist.examples import Example, read_examples
from tidygym.training.agents.generalist.losses import BatchSampler
from tidygym.training.agents.generalist.network import GeneralistNetwork, InferenceNetwork
from tidygym.training.agents.generalist.phrases import list_training_words
from tidygym.training.agents.generalist.word_table import WordTable, embed_vocabulary, list_word_groups
from tidygym.training.agents.seeds import compute_first_seed
from tidygym.training.loop import TrainingRun, fit
from tidygym.training.onnx_files import export_network

_EPISODES_PER_FILE = 10
_SEEDS_PER_TASK = 10**6  # in each round
_IMITATION_FRACTION = 0.5  # of the minutes, if there are rounds of DAgger
_LEARNING_RATES = (5e-3, 3e-3)  # of imitation, and of DAgger


@dataclass(frozen=True)
class GeneralistConfig:
    """The options of `tidygym train generalist`."""

    scene_count: int
    rollout_count: int
    round_count: int
    seed: int = 0
    worker_count: int | None = None


def train_generalist(config: GeneralistConfig, run: TrainingRun) -> tuple[Path, dict[str, float]]:
    """Return the path of the exported model, and the last losses. Round 0 is imitation."""
    directory, model_path = run.output_directory, run.output_directory / "model.onnx"
    if run.read_checkpoint() is None:
        run.write_checkpoint({"steps": 0, "seconds": 0.0}, {})
    table, examples = _load_word_table(directory / "words.npz"), {name: list[Example]() for name in TASKS}
    torch.manual_seed(config.seed)
    network, sampler = GeneralistNetwork(len(table.groups)), BatchSampler(examples, table)
    imitation_minutes = run.minutes * (_IMITATION_FRACTION if config.round_count else 1)
    elapsed_seconds, learner_path = 0.0, None
    for round_index in range(config.round_count + 1):
        round_directory = directory / f"round_{round_index}"
        jobs = _list_jobs(config, round_index, round_directory / ".examples", learner_path)
        list(
            run_jobs(run_collection_job, [job for job in jobs if not job.path.exists()], config.worker_count)
        )
        for job in jobs:
            examples[job.task_name] += read_examples(job.path)
        minutes = (run.minutes - imitation_minutes) / config.round_count if round_index else imitation_minutes
        with _flush_denormals():
            metrics = fit(
                network,
                lambda _, rng: sampler.compute_losses(network, rng),
                _LEARNING_RATES[round_index > 0],
                config.seed + round_index,
                _create_round_run(run, round_directory, minutes, elapsed_seconds),
            )
        elapsed_seconds += 60 * minutes
        learner_path = round_directory / "model.onnx" if round_index < config.round_count else model_path
        export_generalist(network, table, learner_path)
    return model_path, metrics | {"examples": sum(map(len, examples.values()))}


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Softmax weights underflow, which slows the CPU. The mode must end, since SciPy's KD-tree can crash in it."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _create_round_run(
    run: TrainingRun, directory: Path, minutes: float, elapsed_seconds: float
) -> TrainingRun:
    on_progress = run.on_progress
    return replace(
        run,
        output_directory=directory,
        minutes=minutes,
        on_progress=on_progress and (lambda seconds: on_progress(elapsed_seconds + seconds)),
    )


def _list_jobs(
    config: GeneralistConfig, round_index: int, directory: Path, model_path: Path | None
) -> list[CollectionJob]:
    jobs = []
    for task_index, (name, task) in enumerate(TASKS.items()):
        count = (
            config.rollout_count * task.rollout_fraction
            if round_index
            else config.scene_count * task.scene_fraction
        )
        first_seed = compute_first_seed(config.seed)
        first_seed += _SEEDS_PER_TASK * (round_index * len(TASKS) + task_index)
        for seeds in split_range(
            range(first_seed, first_seed + math.ceil(round(count, 6))), _EPISODES_PER_FILE
        ):
            path = directory / f"{name}_{seeds.start - first_seed}_{len(seeds)}.npz"
            jobs.append(CollectionJob(name, seeds, path, model_path))
    return jobs


def _load_word_table(path: Path) -> WordTable:
    """The embeddings are computed once, and stored at `path`."""
    groups = list_word_groups(list_training_words())
    if not path.exists():
        with require_extra("large", "embedding the vocabulary"):
            words, embeddings = embed_vocabulary(word for group in groups for word in group)
        with replacing(path) as temporary_path:
            np.savez(temporary_path, words=words, embeddings=embeddings)
    with np.load(path) as arrays:
        return WordTable.from_embeddings(arrays["words"].tolist(), arrays["embeddings"], groups)


def export_generalist(network: GeneralistNetwork, table: WordTable, path: Path) -> None:
    inputs = (
        torch.full((MAX_WORDS,), 2),
        torch.zeros(3, OBJECT_SIZE),
        torch.zeros(5, DESTINATION_SIZE),
        torch.zeros(3, 5, PAIR_SIZE),
        torch.zeros(1, dtype=torch.long),
        torch.zeros(7, PLACEMENT_SIZE),
        torch.zeros(9, GRASP_SIZE),
    )
    any_size = torch.export.Dim.DYNAMIC
    rows = {0: any_size}
    export_network(
        InferenceNetwork(network, torch.from_numpy(table.scores)),
        inputs,
        path,
        {"format": GENERALIST_FORMAT, "words": " ".join(table.words)},
        (None, rows, rows, {0: any_size, 1: any_size}, None, rows, rows),
    )
