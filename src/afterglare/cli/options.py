"""Options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from afterglare.errors import InputError

if TYPE_CHECKING:
    from afterglare.runs.workers import Where

Policy = Annotated[
    str,
    Option(
        help="A checkpoint's folder or hub id (with @REVISION to fix its version), ws://HOST:PORT, "
        "module:factory, an entry point, or one of builtin, builtin:naive, builtin:chromaguard and "
        "builtin:smolvla."
    ),
]
_RUNNING = "Running the policy"
Device = Annotated[
    str | None,
    Option(help="Such as cpu or cuda:1.", show_default="a GPU if any", rich_help_panel=_RUNNING),
]
Dtype = Annotated[
    Literal["float32", "bfloat16"] | None,
    Option(
        help="A checkpoint's number format.",
        show_default="float32 on a CPU",
        rich_help_panel=_RUNNING,
    ),
]
InferenceBatch = Annotated[
    int, Option(help="Workers' queries in one call of the model.", rich_help_panel=_RUNNING)
]
Timeout = Annotated[float, Option(help="Seconds to wait for a server.", rich_help_panel=_RUNNING)]
Adapter = Annotated[
    str | None, Option(help="A PEFT folder, as `recover` writes.", rich_help_panel=_RUNNING)
]
PolicyArgs = Annotated[
    list[str] | None,
    Option(
        "--policy-arg",
        metavar="NAME=VALUE",
        help="What a checkpoint's files leave open: agentview=, wrist= or unused= with the name of "
        "a LeRobot camera, or center_crop=false for OpenVLA. Repeatable.",
        rich_help_panel=_RUNNING,
    ),
]
Share = Annotated[float, Option(help="Of episodes, to be saved within the reaction budget.")]
Tasks = Annotated[
    str | None,
    Option(help="Such as libero_object or libero_object:0,3.", show_default="the policy's own"),
]
Episodes = Annotated[int, Option(help="Episodes for each task.")]
Seed = Annotated[int, Option(help="Seeds all that is drawn at random.")]
Workers = Annotated[
    int | None, Option(help="Worker processes.", show_default="one a core, up to 8")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster: auto, or its HOST:PORT.")
]
Out = Annotated[Path, Option(help="The run folder. The same command again resumes it.")]
Steps = Annotated[int, Option(help="Gradient steps.")]
Quality = Annotated[
    Literal["exact", "draft"] | None,
    Option(help="Pictures; the physics is the same.", show_default="the policy's own"),
]
ReplanSteps = Annotated[
    int | None,
    Option(help="Actions of a chunk to execute.", show_default="up to the next boundary"),
]
AutoExposure = Annotated[
    bool | None,
    Option(help="Cameras adapt their exposure and white balance.", show_default="as trained"),
]
ReportOut = Annotated[Path, Option(help="The folder for the report.")]
DATA_HELP = "A folder from `collect`, a LeRobot dataset or its hub id, or LIBERO's HDF5 files."
BatchSize = Annotated[
    int | None, Option(help="Frames in each step of fine-tuning.", show_default="64")
]
MicroBatch = Annotated[
    int | None, Option(help="Frames in memory at a time. It is halved if the GPU runs out.")
]
PATCH_HELP = "builtin, a folder or file from `patch`, or a picture, .npy or .pt, or its folder."
Patch = Annotated[str | None, Option(help=PATCH_HELP)]
Twins = Annotated[Path | None, Option(help="A run of this policy to take clean episodes from.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON, and nothing else.")]
SPOTLIGHT_HELP = "builtin, a folder from `spotlight`, or a JSON file."
Spotlight = Annotated[str | None, Option(help=SPOTLIGHT_HELP)]
AUGMENT_HELP = (
    "none, naive, chromaguard, or an ablation: "
    "fix-value, fix-sharpness, fix-contrast, fix-saturation, narrow."
)


def where(workers: int | None, ray: str | None) -> "Where":
    from afterglare.runs.workers import Cluster

    return workers if ray is None else Cluster(ray, workers)


def pairs(texts: list[str] | None) -> dict[str, str]:
    """The values of --policy-arg, by name."""
    found: dict[str, str] = {}
    for text in texts or []:
        name, _, value = map(str.strip, text.partition("="))
        name = name.lower().replace("-", "_").replace("centre", "center")
        if not (name and value) or name in found:
            raise InputError(f"--policy-arg takes NAME=VALUE, with each name once, not {text!r}.")
        found[name] = value
    return found


def whole_numbers(option: str, text: str) -> list[int]:
    try:
        return [int(part) for part in re.split(r"[,;\s]+", text) if part]
    except ValueError:
        raise InputError(f"{option} takes whole numbers, such as 0,1,2,5, not {text!r}.") from None
