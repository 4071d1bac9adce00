import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidygym.errors import InputError
from tidygym.instructions import parse_instruction, sample_instruction
from tidygym.instructions.lexicon import ALTERNATIVES, PHRASES
from tidygym.rules import COLORS, LEVELS, SIDES, SIZES, Destination, Rule, Selector
from tidygym.shape import CATEGORIES

ALL_PHRASES = [
    phrase for table in (PHRASES, ALTERNATIVES) for phrases in table.values() for phrase in phrases
]
HELD_OUT_PHRASES = [phrase[1:].strip(". ,") for phrase in ALL_PHRASES if phrase.startswith("*")]
TIDY_UP = Rule(Selector(), Destination("home"))


def sample_optional(values):
    return st.sampled_from([None, *values])


selectors = st.builds(
    Selector, sample_optional(CATEGORIES[1:]), sample_optional(COLORS), sample_optional(SIZES), st.booleans()
)
destinations = st.builds(
    Destination, st.just("on"), sample_optional(LEVELS), sample_optional(SIDES)
) | st.builds(
    Destination, st.sampled_from(["with", "below", "above"]), anchor=st.sampled_from(CATEGORIES[1:])
)
rule_lists = st.lists(
    st.builds(Rule, selectors, destinations, st.booleans()), min_size=1, max_size=3
) | st.just([TIDY_UP])


@given(rule_lists, st.integers(0, 2**32), st.booleans())
def test_sampled_instruction_parses_to_its_rules(rules, seed, is_held_out):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        text = sample_instruction(rules, rng, is_held_out)
        assert parse_instruction(text) == tuple(rules), text


@given(rule_lists, st.integers(0, 2**32), st.booleans())
def test_only_held_out_instruction_contains_held_out_phrase(rules, seed, is_held_out):
    text = sample_instruction(rules, np.random.default_rng(seed), is_held_out).lower()
    text = " " + text.translate(str.maketrans(".,;", "   ")).replace("in its place", "") + " "
    assert any(f" {phrase} " in text for phrase in HELD_OUT_PHRASES) == is_held_out, text


@pytest.mark.parametrize(
    "text",
    [
        "put the mug on the top shelf",
        "  PUT THE MUG ON THE TOP SHELF!\r\n",
        "Could you please move my mug onto the upper shelf?",
        "“Put the mug on the top\u00a0shelf.”",
        "the mug goes on the top-shelf",
    ],
)
def test_typed_variant_gives_same_rule(text):
    assert parse_instruction(text) == (Rule(Selector("mug", is_single=True), Destination(level="top")),)


def test_elliptical_clauses_refer_to_previous_clause():
    books, cans = parse_instruction("stand the books with the other books, and put the cans below")
    assert books == Rule(Selector("book"), Destination("with", anchor="book"), is_upright=True)
    assert cans == Rule(Selector("can"), Destination("below", anchor="book"))
    jars, tins, box = parse_instruction("stand every jar and the tins on the top left shelf and a box below")
    assert jars.destination == tins.destination == Destination("on", "top", "left")
    assert not jars.selector.is_single
    assert box == Rule(Selector("box", is_single=True), Destination("on", "bottom", "left"), is_upright=True)
    assert parse_instruction("put everything where it belongs") == (TIDY_UP,)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "names nothing to move"),
        ("leave the rest", "names nothing to move"),
        ("put the mug", 'cannot parse "put the mug"'),
        ("put the mugg on the top shelf", "did you mean 'mug'"),
        ("do not put the mug on the top shelf", "'do' is not in"),
        ("put everything except the mug on the shelf", "'except' is not in"),
        ("put the cans below", "needs an earlier clause"),
        ("put the cans on the top shelf and the jars above", "needs an earlier clause"),
        ("put the red things with the others", "must name a category"),
        ("put the mug on the left shelf of the right unit", "both sides"),
        ("put the mug on the shelf. " * 9, "the limit is 8"),
        ("a" * 1001, "the limit is 1,000"),
    ],
)
def test_invalid_instruction_is_refused_with_cause(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_instruction(text)


@given(st.lists(st.sampled_from(ALL_PHRASES) | st.text(max_size=3), max_size=14))
def test_arbitrary_text_gives_rules_or_input_error(words):
    with contextlib.suppress(InputError):
        rules = parse_instruction(" ".join(words).replace("*", ""))
        assert rules
        assert all(isinstance(rule, Rule) for rule in rules)
