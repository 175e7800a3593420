"""Whether an OpenVLA checkpoint expects the centre crop, which none of its files records."""

import re

from afterglare.errors import InputError
from afterglare.policies.checkpoints import CheckpointFolder
from afterglare.policies.published import published_scores
from afterglare.progress import console

CROP_ARGUMENT = "center_crop"

# Upstream's training scripts name a run's folder after its batch size, rate and LoRA rank.
_RUN_NAME = re.compile(r"\+(b\d|lr-\d|lora-r\d)")
_AUGMENTED = "image_aug"
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def expects_crop(checkpoint: CheckpointFolder, given: str | None) -> bool:
    """Only one that was trained on random crops does. Upstream's scripts do that by default."""
    if given is not None:
        if given.lower() not in _WORDS:
            raise InputError(f"--policy-arg {CROP_ARGUMENT} takes true or false, not {given!r}.")
        return _WORDS[given.lower()]
    for name in (checkpoint.name, *(each.name for each in checkpoint.path.resolve().parents[:2])):
        if _AUGMENTED in name or _RUN_NAME.search(name):
            return _AUGMENTED in name
    if not published_scores(checkpoint):
        console.print(
            f"The name {checkpoint.name} does not say whether it was trained with image "
            "augmentation, so its frames are cropped, as OpenVLA's are by default. If it was not, "
            f"give --policy-arg {CROP_ARGUMENT}=false."
        )
    return True
