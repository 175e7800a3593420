"""Which LeRobot policies have a memory, and which of those afterglare can fork."""

from typing import Any

from afterglare.errors import InputError

# `select_action` queues their last `n_obs_steps` observations, and they remember nothing else.
_WITH_HISTORY = ("diffusion", "vqbet")
# These carry a plan, frames or a cache from step to step, whatever `n_obs_steps` says.
_WITH_OTHER_MEMORY = ("lingbot_va", "longwam", "multi_task_dit", "praxis", "tdmpc")
_MEMORY_OPTIONS = ("use_visual_memory", "use_proprioceptive_memory")


def has_history(config: Any) -> bool:
    return config.type in _WITH_HISTORY


def ensembles(config: Any) -> bool:
    """A coefficient of 0 is a plain average."""
    return getattr(config, "temporal_ensemble_coeff", None) is not None


def require_known_memory(name: str, config: Any) -> None:
    if has_history(config):
        return
    if (
        config.n_obs_steps > 1
        or config.type in _WITH_OTHER_MEMORY
        or any(getattr(config, option, None) for option in _MEMORY_OPTIONS)
        or (ensembles(config) and config.type != "act")
    ):
        raise InputError(
            f"{name} is a {config.type} policy that remembers earlier steps, and afterglare knows "
            "the memory of diffusion, vqbet and act only. Wrap its `select_action` in a policy of "
            "your own with a `reset`, as docs/policies.md shows."
        )
