"""The robot's states, and the reasons for entering one that are no fault."""

from enum import StrEnum


class State(StrEnum):
    LYING = "lying"
    RISING = "rising"
    STANDING = "standing"
    WIGGLING = "wiggling"
    HOLDING = "holding"
    TRACKING = "tracking"
    TAKEN_OVER = "taken over"
    SETTLING = "settling"
    LOWERING = "lowering"
    DAMPED = "damped"


SLACK = (State.LYING, State.DAMPED)
FOLLOWING = (State.TRACKING, State.TAKEN_OVER)
CONTROLLED = (State.HOLDING, *FOLLOWING, State.SETTLING)
STARTED = "the controller is on"
ASKED = "the operator asked"
FINISHED = "the motion is finished"
NO_FAULTS = ("", STARTED, ASKED, FINISHED)
