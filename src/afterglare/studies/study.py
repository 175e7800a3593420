"""What afterglare asks of a study, once its run is stored: a summary, and a view of it."""

from abc import abstractmethod
from typing import Any, ClassVar, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from afterglare.commands import Kept
from afterglare.errors import InputError
from afterglare.plugins import COMMANDS
from afterglare.report.blocks import Note, Page, Part, Section
from afterglare.report.page import write_report
from afterglare.report.summary import SUMMARY_FORMAT, Conclusion
from afterglare.report.terminal import print_page
from afterglare.runs.folder import SUMMARY_FILE, RunFolder, open_run
from afterglare.runs.manifest import new_manifest
from afterglare.storage import read_versioned
from afterglare.studies.options import OutOptions

Concluded = TypeVar("Concluded", bound=Conclusion)


class Study(OutOptions[Concluded]):
    """`summarise` and `view` are called on the study as it was `stored`, and load no policy."""

    # What its report says first, unless it is of one simulated policy.
    introduction: ClassVar[str] = ""

    @abstractmethod
    def summarise(self, folder: RunFolder) -> Concluded:
        """From the records, finished or not."""

    @abstractmethod
    def view(self, summary: Concluded, folder: RunFolder) -> Section: ...

    @classmethod
    def stored(cls, folder: RunFolder) -> Self:
        """With the options that the run keeps as they are. The others have their defaults."""
        options = {}
        for field, declared in cls.model_fields.items():
            kept = getattr(folder.manifest, cls.marker(field, Kept.SETTING).value, {})
            kind: Any = declared.annotation
            try:
                if field in kept:
                    options[field] = TypeAdapter(kind).validate_python(kept[field])
            except ValidationError:
                raise InputError(
                    f"The {field} in {folder.path / 'run.json'} is damaged. Restore the file."
                ) from None
        return cls.model_construct(**options, out=folder.path)

    def conclude(self, folder: RunFolder) -> Concluded:
        """`summarise`, with what the bench adds to every summary."""
        return self.summarise(folder)

    def section(self, summary: Concluded, folder: RunFolder) -> Section:
        """`view`, with what the bench adds to every section."""
        own = self.view(summary, folder)
        blocks = [Note(summary.finding.sentence, "finding", "both"), *own.blocks]
        return Section(own.title, blocks, own.by_task, own.labels)

    def page(self, summary: Concluded, folder: RunFolder) -> Page:
        section = self.section(summary, folder)
        part = Part(folder.manifest.study.rpartition(":")[2], folder, summary, section)
        return Page(section.title, [], folder, summary, {}, [part], introduction=self.introduction)

    def show(self, result: Concluded) -> None:
        folder = RunFolder(self.home)
        print_page(self.stored(folder).page(result, folder))


class TableStudy(Study[Concluded]):
    """One that runs no episodes of its own, so that its summary is its record."""

    def store(self, summary: Concluded, settings: dict[str, Any]) -> Concluded:
        manifest = new_manifest(self.name(), 0, settings, command=self.command_line())
        with open_run(self.home, manifest) as folder:
            write_report(self.page(summary, folder))
        return summary

    def read_summary(self, folder: RunFolder, kind: type[Concluded]) -> Concluded:
        remedy = f"Run its `afterglare {self.name()}` command again."
        return read_versioned(folder.path / SUMMARY_FILE, kind, SUMMARY_FORMAT, remedy)


def study_of(folder: RunFolder) -> Study:
    name = folder.manifest.study
    found = COMMANDS.find_stored(name)
    if found is None and ":" in name:
        raise InputError(
            f"{folder.path} is a run of the study {name}, and opening a run loads no code that it "
            f"names. If you trust that code, give --study {name}."
        )
    if not (isinstance(found, type) and issubclass(found, Study)):
        known = [each for each in COMMANDS.installed if issubclass(COMMANDS.find(each), Study)]
        raise InputError(
            f"{folder.path} is a run of `{name}`, which has no results of its own to report. "
            f"Name a run of {', '.join(known)}."
        )
    return found.stored(folder)
