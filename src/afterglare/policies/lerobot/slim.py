"""A SmolVLA made small enough to bundle. Its afterglare.json says in which of two ways.

backbone_sha256: it holds only its trained weights, and takes the frozen backbone from the hub.
vision_layers: it runs only the first layers of the vision tower.
"""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from pydantic import BaseModel, PositiveInt

from afterglare.errors import SetupError, describe
from afterglare.policies.checkpoints import ABOUT_FILE, CheckpointFolder
from afterglare.storage import file_sha256, read_versioned, write_text

BACKBONE_WEIGHTS = "model.vlm_with_expert.vlm."

_FORMAT = 1


class Slimming(BaseModel):
    format: int = _FORMAT
    backbone_sha256: str | None = None
    vision_layers: PositiveInt | None = None

    def save(self, folder: Path) -> None:
        write_text(folder / ABOUT_FILE, json.dumps(self.model_dump(exclude_none=True)) + "\n")


def slimming_of(checkpoint: CheckpointFolder, config: Any) -> Slimming:
    """Checks that the hub still has the backbone that the checkpoint leaves out."""
    path = checkpoint.path / ABOUT_FILE
    if config.type != "smolvla" or not path.exists():
        return Slimming()
    about = read_versioned(path, Slimming, _FORMAT, "Copy the checkpoint again.")
    if about.backbone_sha256:
        config.load_vlm_weights = True
        if backbone_sha256(config.vlm_model_name) != about.backbone_sha256:
            raise SetupError(
                f"The weights of {config.vlm_model_name} are not those that {checkpoint.name} was "
                "trained on. Delete that model from the Hugging Face cache to fetch it again. If "
                "its makers have changed it, upgrade afterglare."
            )
    return about


def backbone_sha256(name: str) -> str:
    try:
        return file_sha256(Path(hf_hub_download(name, "model.safetensors")))
    except Exception as error:  # The hub's client passes on each library's own errors.
        raise SetupError(
            f"The backbone {name} did not come from the Hugging Face hub ({describe(error)[:200]})."
            f" Check the connection, or run `hf download {name}` on a machine that has one, copy "
            "its Hugging Face cache here, and set HF_HUB_OFFLINE=1."
        ) from error


def cut_vision(network: Any, layers: int) -> None:
    del _encoder(network).layers[layers:]


@contextmanager
def whole_for_saving(network: Any, folder: Path) -> Iterator[None]:
    """Puts back any layers that were cut, as ones that change nothing.

    So what is saved in the block acts the same in LeRobot, which knows only whole towers.
    """
    encoder = _encoder(network) if network.config.type == "smolvla" else None
    if encoder is None or (kept := len(encoder.layers)) == encoder.config.num_hidden_layers:
        yield
        return
    while len(encoder.layers) < encoder.config.num_hidden_layers:
        encoder.layers.append(idle := copy.deepcopy(encoder.layers[0]))
        for weight in (*idle.self_attn.out_proj.parameters(), *idle.mlp.fc2.parameters()):
            weight.data.zero_()
    try:
        yield
        Slimming(vision_layers=kept).save(folder)
    finally:
        cut_vision(network, kept)


def _encoder(network: Any) -> Any:
    return network.model.vlm_with_expert.get_vlm_model().vision_model.encoder
