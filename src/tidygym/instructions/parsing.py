"""Parse an English instruction into rules. Whatever the grammar does not cover is refused, never skipped."""

import difflib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tidygym.errors import InputError
from tidygym.instructions.lexicon import ALTERNATIVES, PHRASES, Symbol
from tidygym.instructions.phrasing import shift_destination
from tidygym.rules import Destination, Rule, Selector

MAX_INSTRUCTION_LENGTH = 1000
MAX_RULES = 8
_EXAMPLE = '"put the mug on the top shelf, and stand the red things with the books"'
_COURTESY = re.compile(r"\b(please|(can|could|would) you)\b|[?\"'“”‘’]")

_NOUN_PHRASE = r"(?:E|D{0,2}Z?C?N)"
_SHELF = r"PD?(?:LS?|SL?)?H(?:PD?SF?)?"
_DESTINATION = rf"Y|ID?T?N|ID?T|B(?:D?T?N|M|D(?![ZCN]))?|{_SHELF}"
_CLAUSE = re.compile(
    rf"A*(?:Q|K|(?P<verb>[VU])?(?P<objects>{_NOUN_PHRASE}(?:A+{_NOUN_PHRASE})*)(?P<late_verb>[WX])?R?"
    rf"(?P<destination>{_DESTINATION})R?)(?:A+|$)"
)
"""A clause, over the letters of `Symbol`."""


class _Token(NamedTuple):
    symbol: Symbol
    meaning: Any
    text: str


_TOKENS = {
    tuple(phrase.removeprefix("*").split()): _Token(symbol, meaning, phrase.removeprefix("*"))
    for table in (PHRASES, ALTERNATIVES)
    for (symbol, meaning), phrases in table.items()
    for phrase in phrases
}
_MAX_PHRASE_LENGTH = max(map(len, _TOKENS))


def parse_instruction(text: str) -> tuple[Rule, ...]:
    """Return the rules that `text` states. Raise `InputError` with the word or the clause that is not understood."""
    if len(text) > MAX_INSTRUCTION_LENGTH:
        raise InputError(
            f"the instruction has {len(text):,} characters; the limit is {MAX_INSTRUCTION_LENGTH:,}"
        )
    tokens, rules, start = list(_generate_tokens(text)), list[Rule](), 0
    symbols = "".join(token.symbol for token in tokens)
    while symbols[start:].strip(Symbol.AND):
        if not (match := _CLAUSE.match(symbols, start)):
            raise InputError(
                f'cannot parse "{_join_tokens(tokens[start:])}": a clause names objects and then where they go, '
                f"as in {_EXAMPLE}"
            )
        rules += _parse_clause(match, tokens, rules[-1] if rules else None)
        start = match.end()
    if not rules:
        raise InputError(f"the instruction names nothing to move; an example is {_EXAMPLE}")
    if len(rules) > MAX_RULES:
        raise InputError(f"the instruction has {len(rules)} rules; the limit is {MAX_RULES}")
    return tuple(rules)


def _generate_tokens(text: str) -> Iterator[_Token]:
    text = _COURTESY.sub(" ", unicodedata.normalize("NFKC", text).lower())
    words, index = re.findall(r"[^\W_]+|[^\w\s-]", text), 0
    while index < len(words):
        phrases = (tuple(words[index : index + length]) for length in range(_MAX_PHRASE_LENGTH, 0, -1))
        if not (phrase := next(filter(_TOKENS.__contains__, phrases), None)):
            known_words = sorted({word for phrase in _TOKENS for word in phrase} - {words[index]})
            suggestions = difflib.get_close_matches(words[index], known_words, 1, cutoff=0.8)
            raise InputError(
                f"the word {words[index]!r} is not in the instruction grammar"
                + "".join(f"; did you mean {word!r}?" for word in suggestions)
            )
        yield _TOKENS[phrase]
        index += len(phrase)


def _parse_clause(match: re.Match[str], tokens: Sequence[_Token], previous: Rule | None) -> list[Rule]:
    if match["objects"] is None:
        return [Rule(Selector(), Destination("home"))] * (Symbol.TIDY_UP in match[0])
    is_upright = bool({Symbol.STAND, Symbol.STANDS, Symbol.UPRIGHT} & set(match[0]))
    if previous and not (match["verb"] or match["late_verb"]):
        is_upright |= previous.is_upright  # "stand the jars on the top shelf and the cans below"
    start = match.start("objects")
    spans = (phrase.span() for phrase in re.finditer(_NOUN_PHRASE, match["objects"]))
    selectors = [_parse_selector(tokens[start + low : start + high]) for low, high in spans]
    destination_tokens = tokens[slice(*match.span("destination"))]
    return [Rule(s, _parse_destination(destination_tokens, s, previous), is_upright) for s in selectors]


def _parse_selector(tokens: Sequence[_Token]) -> Selector:
    meanings = {token.symbol: token.meaning for token in reversed(tokens)}
    category, is_single = meanings.get(Symbol.NOUN, ("object", False))
    return Selector(
        None if category == "object" else category,
        meanings.get(Symbol.COLOR),
        meanings.get(Symbol.SIZE),
        is_single and meanings.get(Symbol.DETERMINER) != "every",
    )


def _parse_destination(tokens: Sequence[_Token], selector: Selector, previous: Rule | None) -> Destination:
    meanings, first = {token.symbol: token.meaning for token in tokens}, tokens[0]
    if first.symbol == Symbol.HOME:
        return Destination("home")
    if first.symbol == Symbol.ON:
        if len({token.meaning for token in tokens if token.symbol == Symbol.SIDE}) > 1:
            raise InputError(f'"{_join_tokens(tokens)}" names both sides')
        return Destination("on", meanings.get(Symbol.LEVEL), meanings.get(Symbol.SIDE))
    if first.symbol == Symbol.VERTICAL and Symbol.NOUN not in meanings:
        if not (destination := previous and shift_destination(previous.destination, first.meaning)):
            raise InputError(
                f'"{first.text}" needs an earlier clause whose shelf has another {first.meaning} it'
            )
        return destination
    anchor = meanings[Symbol.NOUN][0] if Symbol.NOUN in meanings else selector.category
    if anchor in (None, "object"):
        raise InputError(f'"{_join_tokens(tokens)}" must name a category, as in "with the books"')
    return Destination(first.meaning or "with", anchor=anchor)


def _join_tokens(tokens: Sequence[_Token]) -> str:
    return " ".join(token.text for token in tokens).strip(" .,;").replace(" ,", ",")
