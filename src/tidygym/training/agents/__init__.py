"""Agent training: Stable-Baselines3 policies and the visual agent."""
