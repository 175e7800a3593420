"""Puts a page's terms and figures into words for a reader who knows none of them."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup, escape

from afterglare.report.answers import Answer, bounds, is_vacuous, size
from afterglare.report.blocks import Block, Heading, Note, Video, flattened
from afterglare.report.glossary import TERMS, Term, terms_in
from afterglare.report.tables import SYMBOL, Table
from afterglare.stats import Rate

VERDICTS = {
    "bad": "A weakness",
    "good": "Good news",
    "plain": "A measurement",
    "unclear": "Not settled",
}
# The top of every page explains these.
_BASIC = "Policy", "Task", "Episode"


class Reader:
    """What has been explained so far, in the order of the page."""

    def __init__(self) -> None:
        self._known = {term for term in TERMS if term.name in _BASIC}
        self.met = set(self._known)

    def new_terms(self, blocks: Sequence[Block]) -> list[Term]:
        new = [term for term in terms_in(texts_of(blocks)) if term not in self._known]
        self._known.update(new)
        self.met.update(new)
        return new

    def linked(self, text: str) -> Markup:
        """With each term's first use as a link to its meaning."""
        found = [(at.span(), t) for t in TERMS if t.name not in _BASIC and (at := t.find(text))]
        html, done = Markup(), 0
        # Of two that overlap, such as "random patch" and "patch", the first to begin is taken.
        for (start, end), term in sorted(found, key=lambda each: (each[0][0], -each[0][1])):
            if start >= done:
                self.met.add(term)
                link = Markup('<a class="term" href="#{}">{}</a>')
                html += typeset(text[done:start]) + link.format(
                    term.anchor, typeset(text[start:end])
                )
                done = end
        return html + typeset(text[done:])

    def glossary(self) -> list[Term]:
        return sorted(self.met, key=lambda term: term.name.lower())


def typeset(text: str) -> Markup:
    return Markup(SYMBOL.sub(r"E<sub>\1</sub>", str(escape(text))))


def by_heading(blocks: Sequence[Block]) -> list[list[Block]]:
    stretches: list[list[Block]] = []
    for block in blocks:
        if isinstance(block, Heading) or not stretches:
            stretches.append([])
        stretches[-1].append(block)
    return stretches


def texts_of(blocks: Sequence[Block]) -> Iterator[str]:
    """All the words that the page shows of them, but for those inside figures."""
    for block in flattened(blocks):
        if getattr(block, "shown", "page") == "terminal":
            continue
        if isinstance(block, Heading | Note):
            yield block.text
        elif isinstance(block, Video):
            yield block.caption
        elif isinstance(block, Table):
            yield from block.texts()


def how_sure(answer: Answer, unit: str) -> str:
    """`unit` is what its sample counts."""
    effect, sign = answer.effect, "%" * isinstance(answer.effect, Rate)
    sample = f"{effect.n} {unit}{'s' * (effect.n > 1)}"
    figure = f"Measured in {sample}: {size(effect)} {answer.measure}."
    if is_vacuous(effect):
        return f"{figure} That is too few to say how sure this is."
    low, high = (f"{100 * each:.1f}{sign}" for each in (effect.low, effect.high))
    erred = f" It is {bounds(effect)}." * bool(effect.bounds)
    return f"{figure} The true figure is very likely between {low} and {high}.{erred}"
