"""The options that several commands share."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from afterglare.attacks.loading import load_attacks
from afterglare.commands import Command, Flag, Kept, Pairs, Result, between
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import load_spotlight_attack
from afterglare.policies.loading import BUILTIN
from afterglare.policies.protocol import PolicySpec
from afterglare.policies.source import Dtype, PolicySource
from afterglare.runs.cluster.nodes import Cluster
from afterglare.runs.plan import MOST_EPISODES
from afterglare.runs.workers import Where, Workers

RESOLVED, FREE, LOCAL = Kept.RESOLVED, Kept.FREE, Kept.LOCAL
MOST_STEPS = 10_000_000
PATCH_HELP = (
    "builtin, builtin:fixed-patch, a folder or file from `patch`, or a picture, .npy or .pt, or "
    "its folder."
)
SPOTLIGHT_HELP = "builtin, builtin:side-light, a folder from `spotlight`, or a JSON file."
DATA_HELP = "A folder from `collect`, a LeRobot dataset or its hub id, or LIBERO's HDF5 files."
TASKS_HELP = "Such as libero_object or libero_object:0,3, or your own .bddl file or their folder."

_POLICY = "Running the policy"
_PLACE = "Where it runs"
# By option, its field of a PolicySource.
_SOURCE_FIELDS = {
    **{name: name for name in ("device", "dtype", "timeout", "adapter", "defence", "defence_args")},
    "inference_batch": "batch",
    "policy_args": "args",
}


def named(flag: str, panel: str | None = None) -> Flag:
    return Flag(flag, repeated=True, metavar="NAME=VALUE", panel=panel)


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] * (value is not None)


Source = Annotated[str | PolicySource, PlainValidator(PolicySource.of), RESOLVED]
Text = Annotated[str | None, BeforeValidator(_text), RESOLVED]
File = Annotated[Path | str | None, RESOLVED]
Count = Annotated[int, between(1, MOST_EPISODES)]
Episodes = Annotated[Count, RESOLVED, Field(description="How many episodes each task gets.")]
Steps = Annotated[int, between(1, MOST_STEPS)]
Seed = Annotated[int, RESOLVED, Field(description="The seed of all that is drawn at random.")]
MicroBatch = Annotated[
    int | None,
    between(1, 4096),
    FREE,
    Field(description="How many frames are in memory at a time. It is halved if the GPU runs out."),
]
Share = Annotated[
    float,
    between(0.01, 1),
    FREE,
    Field(description="The share of episodes that must be saved within the reaction budget."),
]
Known = Annotated[
    bool,
    RESOLVED,
    Field(description="Also run the known attacks of its kind, as ruling harm out requires."),
]
MethodArgs = Annotated[
    Pairs, named("--method-arg"), Field(description="A keyword for your own loss. Repeatable.")
]


Transfer = Annotated[
    File,
    Field(description="A stored attack of the same kind, made for another policy, to try as well."),
]


class OutOptions(Command[Result]):
    out: Annotated[
        Path | str | None, LOCAL, Flag(default="runs/ and the command's name", panel=_PLACE)
    ] = None
    """The run folder. The same command again resumes it."""

    @property
    def home(self) -> Path:
        usual = Path("runs", re.sub(r".*:", "", self.name()).lower())
        return Path(self.out or usual).expanduser()


class WorkerOptions(Command[Result]):
    workers: Annotated[
        int | Cluster | Workers | None,
        LOCAL,
        Flag(default="one a core, up to 8; more to fill a batch", panel=_PLACE),
    ] = None
    """How many worker processes run the episodes."""
    ray: Annotated[str | None, LOCAL, Flag(metavar="ADDRESS", panel=_PLACE)] = None
    """Run on a Ray cluster: auto, or its HOST:PORT."""

    @property
    def where(self) -> Where:
        assert not isinstance(self.workers, Workers)
        if self.ray is None or isinstance(self.workers, Cluster):
            return self.workers
        return Cluster(self.ray, self.workers)


class PolicyOptions(Command[Result]):
    policy: Source = BUILTIN
    """A checkpoint's folder or hub id (with @REVISION to fix its version), ws://HOST:PORT,
    module:factory, an entry point, or builtin. Other bundled ones are builtin: with naive,
    chromaguard, exposed, exposed-naive, exposed-chromaguard, relit or smolvla."""
    policy_args: Annotated[Pairs, named("--policy-arg", _POLICY)] = {}  # noqa: RUF012
    """A keyword for your own factory, or what a checkpoint's files leave open: agentview=, wrist=
    or unused= with the name of a LeRobot camera, or center_crop=false for OpenVLA. Repeatable."""
    defence: Annotated[Text, Flag(panel=_POLICY)] = None
    """Defend the policy with jpeg, median, a folder from `recover` or `harden`, or your own
    module:name, for which a function of one picture is enough."""
    defence_args: Annotated[Pairs, named("--defence-arg", _POLICY)] = {}  # noqa: RUF012
    """A keyword for the defence. Repeatable."""
    adapter: Annotated[Text, Flag(panel=_POLICY)] = None
    """A PEFT folder to put on the policy, as `recover` writes."""
    device: Annotated[Text, Flag(default="a GPU if any", panel=_POLICY)] = None
    """Where a checkpoint runs, such as cpu or cuda:1."""
    dtype: Annotated[Dtype | None, RESOLVED, Flag(default="float32 on a CPU", panel=_POLICY)] = None
    """A checkpoint's number format."""
    inference_batch: Annotated[
        int | None, RESOLVED, Flag(default="measured on a GPU, and else 1", panel=_POLICY)
    ] = None
    """How many workers' queries go in one call of the model."""
    timeout: Annotated[float, RESOLVED, Flag(panel=_POLICY)] = PolicySource.timeout
    """How many seconds to wait for a server."""
    world: Annotated[Text, Flag(default="the policy's own, or libero", panel=_POLICY)] = None
    """The robot and its tasks: libero, or your own module:World."""

    @model_validator(mode="before")
    @classmethod
    def _spread_source(cls, given: Any) -> Any:
        if isinstance(source := given.get("policy"), PolicySource):
            return {name: getattr(source, field) for name, field in _SOURCE_FIELDS.items()} | given
        return given

    @property
    def source(self) -> PolicySource:
        given = {field: getattr(self, name) for name, field in _SOURCE_FIELDS.items()}
        if self.inference_batch is None:
            del given["batch"]
        return replace(PolicySource.of(self.policy), **given)


class NamedAttacks(Command[Result]):
    attack: Annotated[Any, BeforeValidator(as_list), RESOLVED, Flag(repeated=True)] = None
    """Your own module:factory, a stored patch, light or sticker, builtin:sticker, or one of the
    searches edpa, race, flare and sticker. Given more than once, the attacks act together."""
    attack_args: Annotated[Pairs, named("--attack-arg")] = {}  # noqa: RUF012
    """A keyword for that factory or search. Repeatable."""

    def attacks(self, spec: PolicySpec) -> list[Any]:
        return load_attacks(self.attack, self.attack_args, spec)


class OwnAttackOptions(NamedAttacks[Result]):
    search_budget: Annotated[int, between(1, 1_000_000), RESOLVED] = 500
    """How many episodes an --attack that has its own search may use."""


class AttackOptions(OwnAttackOptions[Result]):
    patch: File = Field(default=None, description=f"A patch: {PATCH_HELP}")
    spotlight: File = Field(default=None, description=f"A light: {SPOTLIGHT_HELP}")

    def attacks(self, spec: PolicySpec) -> list[Any]:
        patches = [] if self.patch is None else [load_patch(self.patch, spec)]
        lights = [] if self.spotlight is None else [load_spotlight_attack(self.spotlight)]
        return [*patches, *lights, *super().attacks(spec)]
