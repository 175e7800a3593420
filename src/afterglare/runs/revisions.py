"""Keeps a run on the hub's commit that it began with, whatever is pushed there since."""

from dataclasses import replace
from pathlib import Path

from afterglare.policies.source import PolicySource
from afterglare.runs.manifest import RUN_FORMAT, Manifest
from afterglare.storage import read_versioned

REVISION = "revision"


def pinned(source: PolicySource, *runs: Path | str | None) -> PolicySource:
    """`source` at the commit of the first of `runs` that has one for it.

    A revision that the user names anew is kept, and the run then refuses other weights.
    """
    for file in (Path(run).expanduser() / "run.json" for run in runs if run is not None):
        if source.revision is None and file.is_file():
            stored = read_versioned(file, Manifest, RUN_FORMAT, "Restore the file.")
            typed = stored.sources.get("policy", "")
            if source.name in (typed, typed.partition("@")[0]):
                source = replace(source, revision=stored.analysis.get(REVISION))
    return source
