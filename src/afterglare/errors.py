"""Errors that a user can act on. Each message names the cause and the remedy."""


class AfterglareError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(AfterglareError):
    """An option or a file that cannot be used."""


class SetupError(AfterglareError):
    """The machine lacks something that the job needs."""


class PolicyError(AfterglareError):
    """A policy broke the `Policy` contract."""


class NoGradient(PolicyError):
    """The policy's gradient is missing, or is not finite."""


class InvalidActions(PolicyError):
    """A policy answered with NaN or infinite actions."""


class SimulationError(AfterglareError):
    """The physics became invalid, so the episode has no outcome."""


class RendererError(AfterglareError):
    """The pictures are not of the scene, so the episode has no outcome."""


def describe(error: BaseException) -> str:
    """One line for an error of any origin."""
    text = " ".join(str(error).split())
    if isinstance(error, SystemExit):
        return f"The policy's or another piece's code called sys.exit({text}). Remove that call."
    return text if isinstance(error, AfterglareError) else f"{type(error).__name__}: {text}"
