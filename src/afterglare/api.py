"""Each command as a function, with its options as keywords."""

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from afterglare.commands import Command, Flag
from afterglare.errors import AfterglareError
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.sticker import Sticker
from afterglare.policies.source import PolicySource as PolicySource
from afterglare.runs.cluster.nodes import Cluster as Cluster
from afterglare.studies.ablate import Ablate
from afterglare.studies.audit.study import Audit, Demo
from afterglare.studies.collect import Collect
from afterglare.studies.colour.study import Colour
from afterglare.studies.compare.study import Compare
from afterglare.studies.evaluate import Evaluate
from afterglare.studies.harden.study import Harden
from afterglare.studies.painting.patch import OptimisePatch
from afterglare.studies.painting.sticker import OptimiseSticker
from afterglare.studies.persist.study import Persist
from afterglare.studies.probe.study import Probe
from afterglare.studies.recover.study import Recover
from afterglare.studies.rig.study import Rig
from afterglare.studies.spotlight.study import SearchLights
from afterglare.studies.train import Train
from afterglare.studies.trials.study import Trials
from afterglare.tools.doctor import Doctor
from afterglare.tools.estimating import EstimateCost
from afterglare.tools.listing import ListTasks
from afterglare.tools.listing import episodes as episodes
from afterglare.tools.replay import Replay
from afterglare.tools.report import Report

Options = ParamSpec("Options")
Result = TypeVar("Result")


def function_of(command: Callable[Options, Command[Result]]) -> Callable[Options, Result]:
    """The function that runs a command's class, such as that of your own study."""
    model: Any = command
    leading = [name for name in model.model_fields if model.marker(name, Flag()).positional]

    def function(*given: Options.args, **options: Options.kwargs) -> Result:
        if len(given) > len(leading):
            raise TypeError(f"{model.name()} takes its options as keywords.")
        try:
            made = model(**dict(zip(leading, given, strict=False)), **options)
            return made.returned(made.execute())
        except AfterglareError as error:
            error.args = (model.in_keywords(str(error)),)
            raise

    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if name in leading
            else inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else field.default,
            annotation=field.annotation,
        )
        for name, field in sorted(model.model_fields.items(), key=lambda f: f[0] not in leading)
    ]
    helps = (f"{name}: {field.description}" for name, field in model.model_fields.items())
    function.__doc__ = "\n".join([inspect.getdoc(model) or "", "", *helps])
    vars(function)["__signature__"] = inspect.Signature(parameters)
    return function


def _with_leading_option(command: Callable[..., Command[Result]]) -> Callable[..., Result]:
    """For one whose first option needs no keyword, which a type checker cannot learn of a model."""
    return function_of(command)


def _returning(kind: type[Result], function: Callable[Options, Any]) -> Callable[Options, Result]:
    """For one that gives back what it has made, and not its summary."""
    return function


ablate = function_of(Ablate)
audit = function_of(Audit)
collect = function_of(Collect)
colour = function_of(Colour)
demo = function_of(Demo)
doctor = function_of(Doctor)
estimate = function_of(EstimateCost)
evaluate = function_of(Evaluate)
harden = function_of(Harden)
optimise_patch = _returning(Patch, function_of(OptimisePatch))
optimise_sticker = _returning(Sticker, function_of(OptimiseSticker))
persist = function_of(Persist)
probe = function_of(Probe)
recover = function_of(Recover)
rig = function_of(Rig)
spotlight = function_of(SearchLights)
tasks = function_of(ListTasks)
train = function_of(Train)
compare = _with_leading_option(Compare)
replay = _with_leading_option(Replay)
report = _with_leading_option(Report)
trials = _with_leading_option(Trials)
