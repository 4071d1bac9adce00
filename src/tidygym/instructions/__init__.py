"""English instructions for tidying: one lexicon, from which `Rule` values are phrased and parsed."""

from tidygym.instructions.parsing import MAX_RULES, parse_instruction
from tidygym.instructions.phrasing import sample_instruction

__all__ = ["MAX_RULES", "parse_instruction", "sample_instruction"]
