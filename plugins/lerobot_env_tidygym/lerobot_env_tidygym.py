"""LeRobot's commands import each installed distribution whose name starts with `lerobot_env_`."""

import tidygym.lerobot_plugin  # noqa: F401
