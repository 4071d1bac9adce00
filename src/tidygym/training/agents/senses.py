"""The `sb3.zip` files of tidygym 0.1.0 pickle the feature extractor under this module and class name."""

from tidygym.training.agents.feature_extractor import FeatureExtractor

Senses = FeatureExtractor
