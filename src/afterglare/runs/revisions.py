"""Keeps a run on the hub's commit that it began with, whatever is pushed there since."""

from dataclasses import replace
from pathlib import Path

from afterglare.policies.source import PolicySource
from afterglare.runs.folder import begun

REVISION = "revision"


def pinned(source: PolicySource, *runs: Path | str | None) -> PolicySource:
    """`source` at the commit of the first of `runs` that has one for it.

    A revision that the user names anew is kept, and the run then refuses other weights.
    """
    for stored in begun(*runs) if source.revision is None else ():
        typed = stored.sources.get("policy", "")
        is_same = source.name in (typed, typed.partition("@")[0])
        if is_same and (revision := stored.analysis.get(REVISION)) is not None:
            return replace(source, revision=revision)
    return source
