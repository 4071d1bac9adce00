"""These tests need the `lerobot` extra. `./check` runs them in an environment of their own."""

import os

os.environ["HF_HUB_OFFLINE"] = "1"
