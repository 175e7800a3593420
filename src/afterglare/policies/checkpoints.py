"""ForkPoint folders, on disk or on the Hugging Face hub."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afterglare.errors import InputError, describe
from afterglare.extras import require_extra
from afterglare.sim.state import digest
from afterglare.storage import file_sha256, refuse_pointers

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# A revision is a branch, a tag or a commit, and may hold slashes, as refs/pr/1 does.
HUB_REFERENCE = re.compile(rf"({HUB_ID.pattern})(?:@(\w[\w./-]*))?")
POLICY_FILE = "policy.safetensors"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
# What afterglare adds to a folder in another library's format.
ABOUT_FILE = "afterglare.json"
# Where lerobot-train puts a policy inside its checkpoint, and so where `train` does.
MODEL_SUBFOLDER = "pretrained_model"
# OFT's LoRA is already merged into its shards, so it is never read.
MERGED_LORA = "lora_adapter/"

_MODEL_FILES = ("*.json", "*.safetensors", "*.pt")
_STEPS_SUBFOLDER = "checkpoints"


@dataclass(frozen=True)
class CheckpointFolder:
    """`name` is the hub id or the folder's own name. `revision` is the hub's commit."""

    name: str
    path: Path
    config: dict[str, Any]
    revision: str | None = None

    @property
    def family(self) -> str:
        """Which adapter opens it, and so which extra it needs."""
        return "openvla" if self.config.get("model_type") == "openvla" else "lerobot"

    def fingerprint(self) -> str:
        return digest([file_sha256(file) for file in _model_files(self.path)])


def find_checkpoint(source: str, revision: str | None = None) -> CheckpointFolder:
    """A folder, or a hub id, whose weights are fetched only once its config has passed.

    `revision` overrides the one that follows an @ in `source`.
    """
    local = Path(source).expanduser()
    if local.is_dir():
        return _opened(*_inside(local))
    repository, _, named = source.partition("@")
    config = _download(repository, revision or named or None, ["config.json"])
    commit = _opened(repository, config, config.name).revision
    whole = _download(repository, commit, [*_MODEL_FILES, "*.model", "*.txt"])
    return _opened(repository, whole, commit)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(
            f"{path.parent} has no {path.name}. Copy or download the whole checkpoint."
        ) from None
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged. Copy or download the checkpoint again.")
    return content


def _inside(folder: Path) -> tuple[str, Path]:
    """The name and the model's own folder, from any level of what lerobot-train writes."""
    home = folder.resolve()
    if not (home / "config.json").exists():
        # Its link `last` does not survive every copy, so the highest step is taken.
        saved = [
            model.parent
            for steps in (home, home / _STEPS_SUBFOLDER)
            for model in steps.glob(f"*/{MODEL_SUBFOLDER}")
            if steps.name == _STEPS_SUBFOLDER and model.parent.name.isdecimal()
        ]
        home = max(saved, key=lambda step: int(step.name), default=home)
    home = home.parent if home.name == MODEL_SUBFOLDER else home
    is_step = home.parent.name == _STEPS_SUBFOLDER and home.name.isdecimal()
    name = f"{home.parent.parent.name}-{home.name}" if is_step else home.name
    return name, home / MODEL_SUBFOLDER if (home / MODEL_SUBFOLDER).is_dir() else folder


def _model_files(folder: Path) -> list[Path]:
    return sorted(file for pattern in _MODEL_FILES for file in folder.glob(pattern))


def _opened(name: str, path: Path, revision: str | None = None) -> CheckpointFolder:
    refuse_pointers([*_model_files(path), *path.glob("*/tokenizer.json")])
    config = read_json(path / "config.json") if (path / "config.json").exists() else {}
    if config.get("model_type") != "openvla" and "type" not in config:
        raise InputError(
            f"{name} is no checkpoint of a policy. Name a folder or hub id that holds a LeRobot or "
            "OpenVLA config.json, or the output of `lerobot-train` or `afterglare train`."
        )
    folder = CheckpointFolder(name, path, config, revision)
    require_extra(folder.family, name)
    return folder


def _download(repository: str, revision: str | None, patterns: list[str]) -> Path:
    """The snapshot's folder, which the hub's client names after its commit."""
    from huggingface_hub import errors, snapshot_download

    try:
        found = snapshot_download(
            repository,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=f"{MERGED_LORA}*",
        )
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError, ValueError) as error:
        at = f" at revision {revision}" if revision else ""
        raise InputError(
            f"{repository} is not a folder here, and the Hugging Face hub did not give it{at} "
            f"({describe(error).partition('. ')[0]}). Check the name and the connection; for a "
            "gated or private one, accept its terms and run `hf auth login`."
        ) from error
    return Path(found)
