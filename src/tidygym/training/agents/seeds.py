"""The seeds of training episodes, which are disjoint from those of evaluation."""

_FIRST_TRAINING_SEED = 2**40


def compute_first_seed(run_seed: int) -> int:
    """Return the seed from which the episodes of the training run with `--seed run_seed` count upward."""
    return _FIRST_TRAINING_SEED * (1 + run_seed % 2**20)
