"""From any stored run of episodes to its summary."""

from collections.abc import Callable

from afterglare.runs.folder import RunFolder
from afterglare.studies import (
    colour,
    evaluate,
    persistence_summary,
    recovery_summary,
    spotlight_summary,
)
from afterglare.studies.setup_check import add_setup
from afterglare.studies.summary import Summary

SUMMARISERS: dict[str, Callable[[RunFolder], Summary]] = {
    "eval": evaluate.summarise,
    "persist": persistence_summary.summarise,
    "spotlight": spotlight_summary.summarise,
    "colour": colour.summarise,
    "recover": recovery_summary.summarise,
}


def summarise(folder: RunFolder) -> Summary:
    folder.require_sound()
    summary = SUMMARISERS[folder.manifest.study](folder)
    add_setup(summary, folder)
    return summary
