"""The scripted agent for goals that are given as an instruction: see `tidygym.rules`."""
