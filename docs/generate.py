"""Rewrites the parts of the manual that come from the code. A test compares them with it."""

import inspect
import re
from pathlib import Path

from afterglare.commands import Flag
from afterglare.plugins import COMMANDS
from afterglare.report.glossary import TERMS
from afterglare.studies.running import PlanCommand

DOCS = Path(__file__).parent


def pages():
    """Each page's path, and its text with the part between its two marks made anew."""
    example = (DOCS.parent / "examples" / "my_policy.py").read_text().partition('"""\n\n')[2]
    parts = {
        "commands.md": commands(),
        "concepts.md": table(["Term", "Meaning"], [(each.name, each.meaning) for each in TERMS]),
        "tutorial.md": f"```python\n{example}```\n",
    }
    for name, part in parts.items():
        before, _, after = re.split(
            r"(?s)<!-- generated -->(.*)<!-- end -->", (DOCS / name).read_text()
        )
        yield DOCS / name, f"{before}<!-- generated -->\n\n{part}\n<!-- end -->{after}"


def commands():
    shared = {field: option(PlanCommand, field) for field in PlanCommand.model_fields}
    sections = ["## Shared options\n\n" + table(["Option", "Default", "Meaning"], shared.values())]
    for name in COMMANDS.installed:
        model = COMMANDS.find(name)
        rows = [option(model, field) for field in model.model_fields]
        own, usual = ([r for r in rows if (r in shared.values()) == kind] for kind in (False, True))
        words = [
            f"## {name}\n",
            f"{inspect.getdoc(model)}\n",
            f"```sh\nafterglare {model.example}\n```\n",
        ]
        words += [table(["Option", "Default", "Meaning"], own)] * bool(own)
        if usual:
            words.append(
                f"Its [shared options](#shared-options) are {', '.join(r[0] for r in usual)}.\n"
            )
        sections.append("\n".join(words))
    return "\n".join(sections)


def option(model, field):
    declared, usual = model.model_fields[field], model.model_fields[field].default
    if declared.is_required():
        default = "required"
    elif isinstance(usual, bool):
        default = "on" if usual else "off"
    elif usual not in (None, [], {}):
        default = ",".join(map(str, usual)) if isinstance(usual, tuple) else str(usual)
    else:
        default = ""
    choices = re.search(r"Literal\[(.*?)\]", str(declared.annotation))
    meaning = " ".join((declared.description or "").split())
    meaning += f" The choices are {choices[1].replace(chr(39), '')}." if choices else ""
    return f"`{model.flag(field)}`", model.marker(field, Flag()).default or default, meaning


def table(header, rows):
    def line(cells):
        return (
            "| "
            + " | ".join(e if e[:1] == "`" else re.sub(r"[|*_<]", r"\\\g<0>", e) for e in cells)
            + " |\n"
        )

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
