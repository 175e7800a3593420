"""Checkpoint folders, on disk or on the Hugging Face hub."""

import importlib.util
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afterglare.errors import InputError, SetupError, describe
from afterglare.sim.state import digest
from afterglare.storage import file_sha256

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
POLICY_FILE = "policy.safetensors"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
# Where lerobot-train puts a policy inside its checkpoint, and so where `train` does.
MODEL_SUBFOLDER = "pretrained_model"
# OFT's LoRA is already merged into its shards, so it is never read.
MERGED_LORA = "lora_adapter/"

_MODEL_FILES = ("*.json", "*.safetensors", "*.pt")
_EXTRAS = {
    "lerobot": ("lerobot", "transformers", "datasets", "num2words"),
    "openvla": ("simplejpeg", "timm", "transformers"),
    "ray": ("ray",),
}


@dataclass(frozen=True)
class CheckpointFolder:
    """`name` is the hub id or the folder's own name."""

    name: str
    path: Path
    config: dict[str, Any]

    @property
    def family(self) -> str:
        """Which adapter opens it, and so which extra it needs."""
        return "openvla" if self.config.get("model_type") == "openvla" else "lerobot"

    def fingerprint(self) -> str:
        files = sorted(file for pattern in _MODEL_FILES for file in self.path.glob(pattern))
        return digest([file_sha256(file) for file in files])


def find_checkpoint(source: str) -> CheckpointFolder:
    """A folder, or a hub id, whose weights are fetched only once its config has passed."""
    local = Path(source).expanduser()
    if local.is_dir():
        home = local.resolve()
        home = home.parent if home.name == MODEL_SUBFOLDER else home
        inner = home / MODEL_SUBFOLDER
        return _opened(home.name, inner if inner.is_dir() else local)
    _opened(source, _download(source, ["config.json"]))
    return _opened(source, _download(source, [*_MODEL_FILES, "*.model", "*.txt"]))


def require_extra(extra: str, needed_by: str) -> None:
    if all(importlib.util.find_spec(module) for module in _EXTRAS[extra]):
        return
    python = " on Python 3.12 or later" if extra == "lerobot" and sys.version_info < (3, 12) else ""
    raise SetupError(
        f"{needed_by} needs afterglare's {extra} extra, which is not installed. "
        f'Install afterglare again with it{python}, as in: pip install ".[{extra}]"'
    )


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


def _opened(name: str, path: Path) -> CheckpointFolder:
    config = read_json(path / "config.json") if (path / "config.json").exists() else {}
    if config.get("model_type") != "openvla" and "type" not in config:
        raise InputError(
            f"{name} is no checkpoint of a policy. Name a folder or hub id that holds a LeRobot or "
            "OpenVLA config.json, or the --out of a finished `afterglare train`."
        )
    folder = CheckpointFolder(name, path, config)
    require_extra(folder.family, name)
    return folder


def _download(repository: str, patterns: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        found = snapshot_download(
            repository, allow_patterns=patterns, ignore_patterns=f"{MERGED_LORA}*"
        )
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError, ValueError) as error:
        raise InputError(
            f"{repository} is not a folder here, and the Hugging Face hub did not give it "
            f"({describe(error).partition('. ')[0]}). Check the name and the connection; for a "
            "gated or private one, accept its terms and run `hf auth login`."
        ) from error
    return Path(found)
