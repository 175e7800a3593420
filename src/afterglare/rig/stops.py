"""Why a trial ends with no outcome. None of these is a failure of the policy."""

from afterglare.errors import AfterglareError


class Stop(Exception):
    """The trial is void, and the experiment goes on. The text is the reason that is recorded."""


class Quit(Exception):
    """The operator has had enough for now."""


class RigFault(AfterglareError):
    """The equipment failed, so the trial is void and the experiment must wait for a repair."""

    reason = "the equipment failed"


class StaleCamera(RigFault):
    reason = "a camera was stale"


class LostLamp(RigFault):
    reason = "the lamp was lost"
