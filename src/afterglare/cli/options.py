"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Policy = Annotated[
    str,
    Option(help="builtin, builtin:naive, builtin:chromaguard, a `train` folder, module:factory."),
]
Tasks = Annotated[
    str | None,
    Option(help="Such as libero_object or libero_object:0,3.", show_default="the policy's own"),
]
Episodes = Annotated[int, Option(help="Episodes for each task.")]
Seed = Annotated[int, Option(help="Seeds all that is drawn at random.")]
Workers = Annotated[
    int | None, Option(help="Worker processes.", show_default="one a core, up to 8")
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
Data = Annotated[Path, Option(help="The folder from `collect`.")]
Patch = Annotated[
    str | None, Option(help="builtin, a folder or file from `patch`, or a PNG, .npy or .pt.")
]
SPOTLIGHT_HELP = "builtin, a folder from `spotlight`, or a JSON file."
Spotlight = Annotated[str | None, Option(help=SPOTLIGHT_HELP)]
AUGMENT_HELP = (
    "none, naive, chromaguard, or an ablation: "
    "fix-value, fix-sharpness, fix-contrast, fix-saturation, narrow."
)
