"""What a page holds: a section for a study, or one for each study of an audit."""

from dataclasses import dataclass
from typing import Any

from afterglare.runs.folder import RunFolder
from afterglare.studies.audit import LIT_COLOUR
from afterglare.studies.audit_summary import AuditSummary
from afterglare.studies.persistence_summary import PersistenceSummary
from afterglare.studies.recovery_summary import RecoverySummary
from afterglare.studies.summary import Conclusion, Summary, attack_kind

_TITLES = {
    "spotlight": "Spotlight",
    "colour": "Colour",
    "recover": "Recovery",
    "compare": "Runs side by side",
    "ablate": "ChromaGuard's ablations",
    "trials": "Real-robot trials",
}


@dataclass(frozen=True)
class Section:
    """`name` leads the names of its exports."""

    name: str
    folder: RunFolder
    summary: Conclusion

    @property
    def study(self) -> str:
        return self.folder.manifest.study

    @property
    def settings(self) -> dict[str, Any]:
        return self.folder.manifest.settings

    @property
    def attack(self) -> str | None:
        return attack_kind(self.settings)

    @property
    def title(self) -> str:
        if self.study == "persist":
            return f"Persistence of the {self.attack}"
        if self.name == LIT_COLOUR:
            return "Spotlight on the colour tasks"
        return _TITLES.get(self.study) or (self.attack or "clean success").capitalize()

    @property
    def findings(self) -> list[str]:
        return findings(self.summary)

    @property
    def reaction(self) -> str | None:
        return reaction_sentence(self.summary)


def sections(folder: RunFolder, summary: Conclusion) -> list[Section]:
    if not isinstance(summary, AuditSummary):
        return [Section(folder.manifest.study, folder, summary)]
    return [
        Section(name, RunFolder(folder.path / name), each) for name, each in summary.studies.items()
    ]


def findings(summary: Conclusion) -> list[str]:
    """The page and the terminal give the same sentences."""
    answers = summary.answers.values() if isinstance(summary, Summary) else ()
    return [each.finding.sentence for each in answers] or [summary.finding.sentence]


def reaction_sentence(summary: Conclusion) -> str | None:
    if summary.finding.verdict == "uninformative":
        return None
    if isinstance(summary, PersistenceSummary) and summary.reaction:
        return summary.reaction.sentence("removing the attack")
    if isinstance(summary, RecoverySummary) and summary.reaction:
        return summary.reaction.sentence("the adapter")
    return None
