"""Sample an English sentence that states a list of rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidygym.instructions.lexicon import PHRASES, Meaning, Symbol
from tidygym.rules import Destination, Rule, Selector

_REMARK_PROBABILITY, _COURTESY_PROBABILITY = 0.25, 0.2
_VERB_LAST_PROBABILITY = 0.3  # "the mug goes on ..." instead of "put the mug on ..."
_MAX_ATTEMPTS = 100  # each draws a held-out phrase with a probability of at least 1/2


def sample_instruction(rules: Sequence[Rule], rng: np.random.Generator, is_held_out: bool = False) -> str:
    """Return a sentence that `parse_instruction` maps to `rules`.

    With `is_held_out`, it contains at least one of the phrases that only the test split uses.
    """
    for _ in range(_MAX_ATTEMPTS):
        phraser = _Phraser(rng, is_held_out)
        text = phraser.phrase_rules(rules)
        if phraser.has_held_out_phrase == is_held_out:
            sentences = text.replace(" ,", ",").replace(" ;", ";").replace(" i ", " I ").split(" . ")
            return ". ".join(sentence[0].upper() + sentence[1:] for sentence in sentences) + "."
    raise RuntimeError(f"no held-out phrase was sampled in {_MAX_ATTEMPTS} attempts for {rules}")


@dataclass
class _Phraser:
    rng: np.random.Generator
    is_held_out: bool
    has_held_out_phrase: bool = False

    def phrase_rules(self, rules: Sequence[Rule]) -> str:
        clauses = [
            self._phrase_rule(rule, rules[index - 1] if index else None) for index, rule in enumerate(rules)
        ]
        if self.rng.random() < _REMARK_PROBABILITY:
            clauses.append(self._sample(Symbol.REMARK, "doors" if _is_tidy_up(rules[0]) else "rest"))
        text = clauses[0] + "".join(f" {self._sample(Symbol.AND)} {clause}" for clause in clauses[1:])
        return f"{text} , please" if self.rng.random() < _COURTESY_PROBABILITY else text

    def _phrase_rule(self, rule: Rule, previous: Rule | None) -> str:
        if _is_tidy_up(rule) and self.rng.random() < _VERB_LAST_PROBABILITY:
            return self._sample(Symbol.TIDY_UP)
        objects, destination = self._phrase_selector(rule.selector), self._phrase_destination(rule, previous)
        has_stand_verb = rule.is_upright and self.rng.random() < 0.5
        adverb = f" {self._sample(Symbol.UPRIGHT)}" if rule.is_upright and not has_stand_verb else ""
        if self.rng.random() >= _VERB_LAST_PROBABILITY:
            verb = self._sample(Symbol.STAND if has_stand_verb else Symbol.PUT)
            return f"{verb} {objects}{adverb} {destination}"
        number = "single" if rule.selector.is_single or rule.selector == Selector() else "plural"
        verb = self._sample(Symbol.STANDS) if has_stand_verb else self._sample(Symbol.GOES, number)
        return f"{objects} {verb}{adverb} {destination}"

    def _phrase_selector(self, selector: Selector) -> str:
        if selector == Selector():
            return self._sample(Symbol.EVERYTHING)
        words = [
            self._sample(Symbol.DETERMINER, "single" if selector.is_single else "plural"),
            selector.size and self._sample(Symbol.SIZE, selector.size),
            selector.color and self._sample(Symbol.COLOR, selector.color),
            self._sample(Symbol.NOUN, (selector.category or "object", selector.is_single)),
        ]
        return " ".join(filter(None, words))

    def _phrase_destination(self, rule: Rule, previous: Rule | None) -> str:
        destination = rule.destination
        if destination.relation == "home":
            return self._sample(Symbol.HOME)
        for direction in () if rule.selector.is_single else ("below", "above"):
            if previous and shift_destination(previous.destination, direction) == destination:
                return self._sample(Symbol.VERTICAL, direction)
        if destination.anchor is None:
            return self._phrase_shelf(destination)
        anchor = self._sample(Symbol.NOUN, (destination.anchor, False))
        other = f"{self._sample(Symbol.OTHER)} " * (destination.anchor == rule.selector.category)
        is_with = destination.relation == "with"
        preposition = (
            self._sample(Symbol.WITH) if is_with else self._sample(Symbol.VERTICAL, destination.relation)
        )
        return f"{preposition} the {other}{anchor}"

    def _phrase_shelf(self, destination: Destination) -> str:
        level = f"{self._sample(Symbol.LEVEL, destination.level)} " if destination.level else ""
        start, shelf = f"{self._sample(Symbol.ON)} the {level}", self._sample(Symbol.SHELF)
        if destination.side is None:
            return start + shelf
        side = self._sample(Symbol.SIDE, destination.side)
        match int(self.rng.integers(3)):
            case 0:
                return f"{start}{side} {shelf}"
            case 1:
                return f"{start}{shelf} of the {side} {self._sample(Symbol.FURNITURE)}"
        return f"{start}{shelf} on the {side}" + " side" * side.endswith("hand")

    def _sample(self, symbol: Symbol, meaning: Meaning = None) -> str:
        phrases = [phrase for phrase in PHRASES[symbol, meaning] if self.is_held_out or phrase[0] != "*"]
        phrase = phrases[int(self.rng.integers(len(phrases)))]
        self.has_held_out_phrase |= phrase[0] == "*"
        return phrase.removeprefix("*")


def shift_destination(destination: Destination, direction: str) -> Destination | None:
    """Return the shelves that are in `direction`, "below" or "above", of `destination`, or None if it has none."""
    if destination.relation == "with":
        return replace(destination, relation="below" if direction == "below" else "above")
    if destination.level == ("top" if direction == "below" else "bottom"):
        return replace(destination, level="bottom" if direction == "below" else "top")
    return None


def _is_tidy_up(rule: Rule) -> bool:
    return rule == Rule(Selector(), Destination("home"))
