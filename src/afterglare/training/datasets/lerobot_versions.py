"""From a LeRobot dataset's folder or hub id to the reader of its format."""

import json
from pathlib import Path

import datasets
from huggingface_hub import snapshot_download
from lerobot.datasets.utils import (
    BackwardCompatibilityError,
    ForwardCompatibilityError,
    get_repo_versions,
    has_legacy_hub_download_metadata,
)
from lerobot.utils.constants import HF_LEROBOT_HOME, HF_LEROBOT_HUB_CACHE

from afterglare.errors import InputError, describe
from afterglare.training.datasets.gripper import Recordings
from afterglare.training.datasets.lerobot_format import NOT_ON_THE_HUB, LeRobotFrames
from afterglare.training.datasets.lerobot_v2_format import LeRobotV2Frames

_UPGRADE = "Upgrade afterglare and LeRobot, or get the dataset in format v3."


def open_lerobot(source: Path | str, chunk_length: int) -> Recordings:
    datasets.disable_progress_bars()
    try:
        if isinstance(source, Path):
            frames = _from_folder(source, str(source), chunk_length)
        else:
            frames = _from_hub(source, chunk_length)
        frames.take([0, len(frames) - 1])
        return frames
    except InputError:
        raise
    except Exception as error:  # LeRobot passes on each library's own errors.
        cause = describe(error)
        cause = "some of its files are missing" if NOT_ON_THE_HUB in cause else cause[:300]
        raise InputError(
            f"{source} cannot be read as a LeRobot dataset ({cause}). Check the name, and that "
            "it is whole."
        ) from error


def _from_folder(folder: Path, name: str, chunk_length: int) -> Recordings:
    if not (info := folder / "meta" / "info.json").exists():
        raise _too_old(name)  # Format v1 has meta_data/ in its place.
    version = str(json.loads(info.read_bytes())["codebase_version"])
    match version.removeprefix("v").partition(".")[0]:
        case "1":
            raise _too_old(name)
        case "2":
            return LeRobotV2Frames(folder, name, chunk_length)
        case "3":
            return LeRobotFrames(folder, chunk_length)
    raise InputError(f"{name} is in LeRobot's format {version}, which is unknown here. {_UPGRADE}")


def _from_hub(name: str, chunk_length: int) -> Recordings:
    try:
        return LeRobotFrames(name, chunk_length)
    except ForwardCompatibilityError:
        raise InputError(f"{name} is in a LeRobot format newer than v3. {_UPGRADE}") from None
    # LeRobot raises the first for format v2.1, and the second for those before it.
    except (BackwardCompatibilityError, NotImplementedError):
        return _from_folder(_older_copy(name), name, chunk_length)


def _older_copy(name: str) -> Path:
    """Found as LeRobot finds one: the user's own recording, or else the hub's last version."""
    own = HF_LEROBOT_HOME / name
    if (own / "meta" / "info.json").exists() and not has_legacy_hub_download_metadata(own):
        return own
    last = max((each for each in get_repo_versions(name) if each.major < 3), default=None)
    if last and last.major < 2:
        raise _too_old(name)
    revision = last and f"v{last}"
    return Path(
        snapshot_download(
            name, repo_type="dataset", revision=revision, cache_dir=HF_LEROBOT_HUB_CACHE
        )
    )


def _too_old(name: str) -> InputError:
    return InputError(
        f"{name} is in LeRobot's format v1, and only v2 and v3 are read. Install lerobot==0.3.3 in "
        "another environment and run `python -m lerobot.datasets.v2.convert_dataset_v1_to_v2 "
        '--repo-id OWNER/NAME --single-task "THE INSTRUCTION"`. It rewrites the dataset on the '
        "hub, so name a copy there that you own."
    )
