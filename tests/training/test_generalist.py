"""The generalist agent: its words, labels, network, training command and bundled weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tidygym.agents.agent_registry import create_policy
from tidygym.agents.camera_agent import create_camera, create_goal_spec, run_camera_policy
from tidygym.agents.episode import Episode
from tidygym.agents.learned.generalist.features import LayoutFeatures
from tidygym.agents.learned.generalist.model import LayoutScorer, encode_instruction
from tidygym.agents.learned.generalist.policy import GeneralistPolicy
from tidygym.agents.learned.generalist.words import UNKNOWN_INDEX, encode_words, split_words
from tidygym.agents.learned.model import OnnxPolicy, load_policy
from tidygym.errors import InputError
from tidygym.goal_spec import GoalSpec
from tidygym.instructions import parse_instruction
from tidygym.instructions.lexicon import PHRASES
from tidygym.training.agents.generalist import collection, run
from tidygym.training.agents.generalist.examples import read_examples
from tidygym.training.agents.generalist.losses import run_network
from tidygym.training.agents.generalist.network import GeneralistNetwork
from tidygym.training.agents.generalist.phrases import list_training_words
from tidygym.training.agents.generalist.relabelling import resample_rules
from tidygym.training.agents.generalist.word_table import WordTable, list_word_groups


@pytest.fixture(scope="module")
def tidy_example(tmp_path_factory):
    """A bottle and a can go on the lower and the upper shelf, and a book on the lower one."""
    path = tmp_path_factory.mktemp("examples") / "tidy.npz"
    collection.run_collection_job(collection.CollectionJob("tidy-easy", range(1, 2), path))
    return read_examples(path)[0]


def embed_randomly(required_words):
    words = sorted(required_words)
    return words, np.random.default_rng(0).normal(size=(len(words), 32))


def test_no_held_out_word_is_fitted_or_trained_on(tidy_example):
    phrases = [phrase for group in PHRASES.values() for phrase in group]
    held_out, others = (
        set(split_words(" ".join(phrase for phrase in phrases if phrase.startswith("*") == is_held_out)))
        for is_held_out in (True, False)
    )
    rng = np.random.default_rng(0)
    sentences = [str(resample_rules(tidy_example, rng).instruction) for _ in range(100)]
    used_words = set().union(*list_word_groups(list_training_words()), *map(split_words, sentences))
    assert {"tin", "higher"} <= held_out - others and not used_words & (held_out - others)


def test_unlisted_plural_takes_its_singular():
    assert encode_words("Boxes, jars; zorp", {"box": 2, "jar": 3, ",": 4, ";": 5}) == [
        2,
        4,
        3,
        5,
        UNKNOWN_INDEX,
    ]


def test_word_table_separates_antonyms_that_are_nearest_neighbours():
    """The second and third axes distinguish a word's form, and outweigh the first, which is its meaning."""
    vectors = {"high": (1, 0, 2), "low": (-1, 0, 2), "lower": (-1, 2, 0), "higher": (1, 2, 0)}
    vectors |= {"big": (0, -4, -4), "upper": (1, 1, -1), "cat": (0, -1, 1), "dog": (-1, 0, 0)}
    table = WordTable.from_embeddings(
        list(vectors), np.array([*vectors.values()]), [["high", "upper"], ["low", "lower"], ["big"], ["cat"]]
    )
    assert table.scores[table.words.index("higher")].argmax() == 0


def test_resampled_labels_agree_with_the_parsed_instruction(tidy_example):
    original_rules = parse_instruction(str(tidy_example.instruction))
    rng, level_column_pairs = np.random.default_rng(0), set()
    assert tidy_example.is_valid.sum() == len(original_rules) == 3
    for example in (tidy_example, *(resample_rules(tidy_example, rng) for _ in range(60))):
        rules = parse_instruction(str(example.instruction))
        levels = {rule.destination.level for rule in rules}
        assert len(example.objects) == len(example.is_valid) == len(example.pairs)
        if len(levels) == 1 and None not in levels:
            level_column_pairs |= {(*levels, column) for column in np.nonzero(example.is_valid)[1]}
    assert len(level_column_pairs) == 2 == len({column for _, column in level_column_pairs})


def test_padding_does_not_change_the_outputs(tidy_example):
    torch.manual_seed(0)
    network, words = GeneralistNetwork(5).eval(), np.random.default_rng(0).random((1, 7, 6), np.float32) / 2
    small = replace(
        tidy_example,
        objects=tidy_example.objects[:2],
        destinations=tidy_example.destinations[:2],
        pairs=tidy_example.pairs[:2, :2],
        is_valid=tidy_example.is_valid[:2, :2],
    )
    expected, actual = (
        run_network(network, [small], words),
        run_network(network, [small, tidy_example], words.repeat(2, 0)),
    )
    assert torch.allclose(actual[0][0], expected[0][0], atol=1e-4)
    assert torch.allclose(actual[1][0, :2, :2], expected[1][0], atol=1e-4)


def test_bundled_network_reads_the_instruction(tidy_example):
    model, example = load_policy("learned", "tidygym/Tidy-v0"), tidy_example
    features = LayoutFeatures(example.objects, example.destinations, example.pairs)

    def select_pairs(instruction):
        scorer = LayoutScorer(model, encode_instruction(model, instruction), features)
        return np.argwhere(scorer.score_pairs()[1].probabilities > 0.5).tolist()

    assert select_pairs(str(example.instruction)) == np.argwhere(example.is_valid).tolist()
    (top,), (bottom,) = (select_pairs(f"Put the book on the {level} shelf.") for level in ("top", "bottom"))
    assert top[0] == bottom[0] and top[1] != bottom[1]


@pytest.mark.parametrize("instruction", ["", "put " * 100])
def test_empty_or_long_instruction_is_refused(instruction):
    with pytest.raises(InputError, match="1 to 94 words"):
        GeneralistPolicy(load_policy("learned", "tidygym/Tidy-v0")).reset(GoalSpec(instruction))


@pytest.mark.parametrize(
    ("task", "options"),
    [("Rearrange", {}), ("PickTool", {}), ("Unshelve", {}), ("Tidy", {"difficulty": "easy"})],
)
def test_bundled_agent_succeeds_without_parsed_goal(make_env, task, options):
    episode = Episode(make_env(task, split="val", **options), 0)
    policy, camera = create_policy("learned", episode), create_camera(episode)
    policy.reset(replace(create_goal_spec(episode.unwrapped_env, camera), rules=(), category=None))
    run_camera_policy(episode, policy, camera, should_park=True)
    assert episode.info["is_success"]


def test_training_runs_dagger_and_resumes(run_cli, tmp_path, monkeypatch, make_env):
    for name in set(collection.TASKS) - {"picktool"}:
        monkeypatch.delitem(collection.TASKS, name)
    monkeypatch.setattr(run, "embed_vocabulary", embed_randomly)
    options = (
        "--scenes",
        5,
        "--rollouts",
        1,
        "--rounds",
        1,
        "--minutes",
        0.02,
        "--jobs",
        1,
        "--out",
        tmp_path,
    )
    export_generalist = run.export_generalist

    def export_once(network, table, path):
        """An export takes several seconds, so the last round reuses the first one's file."""
        if (first_path := tmp_path / "round_0" / "model.onnx").exists():
            first_path.copy(path)
        else:
            export_generalist(network, table, path)

    def interrupt(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(run, "export_generalist", interrupt)
    assert run_cli("train", "generalist", *options)[0] == 2
    paths = [tmp_path / "round_0" / "checkpoint.pt", *tmp_path.glob("round_0/.examples/*")]
    modification_times = [path.stat().st_mtime_ns for path in paths]
    monkeypatch.setattr(run, "export_generalist", export_once)
    status, result, _ = run_cli("train", "generalist", *options)
    assert status == 0 and modification_times == [path.stat().st_mtime_ns for path in paths]
    assert (
        read_examples(next(tmp_path.glob("round_1/.examples/*")))
        and OnnxPolicy(result["model"]).is_generalist
    )
    assert isinstance(create_policy(str(tmp_path), Episode(make_env("PickTool"), 0)), GeneralistPolicy)
