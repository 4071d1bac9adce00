"""The failure causes that a camera-based agent reports."""

from typing import Literal

FailureCause = Literal["camera", "perception", "planning", "grasp", "placement"]


class AgentFailureError(Exception):
    """The agent cannot continue. `cause` is the failure category, and the message is the reason."""

    def __init__(self, cause: FailureCause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause
