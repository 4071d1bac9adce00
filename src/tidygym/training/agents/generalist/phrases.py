"""The words of the training instructions."""

from tidygym.agents.learned.generalist.words import split_words
from tidygym.assets.procedural.objects import TOOL_FAMILIES
from tidygym.envs.tasks.pick_tool import format_instruction
from tidygym.envs.tasks.rearrange import Rearrange
from tidygym.envs.tasks.stow import Stow
from tidygym.envs.tasks.unshelve import Unshelve
from tidygym.instructions.lexicon import PHRASES, Symbol


def list_training_words() -> set[str]:
    """Return the words of the tasks' instructions, without the lexicon's held-out phrases.

    The lexicon's nouns are omitted, since the synonyms have those of Tidy's objects.
    """
    groups = (phrases for (symbol, _), phrases in PHRASES.items() if symbol != Symbol.NOUN)
    texts = [phrase for phrases in groups for phrase in phrases if not phrase.startswith("*")]
    texts += [
        *map(format_instruction, TOOL_FAMILIES),
        *(task.instruction for task in (Stow, Rearrange, Unshelve)),
    ]
    return {"please", *split_words(" ".join(texts))}
