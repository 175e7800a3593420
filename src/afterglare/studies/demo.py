"""What the demo's studies found."""

from afterglare.studies.comparison import ComparisonSummary
from afterglare.studies.summary import Conclusion, Finding


class DemoSummary(Conclusion):
    """`finding` is the patch's. `colour` has each defence's diagnosis, by policy."""

    spotlight: Finding
    defences: ComparisonSummary
    colour: dict[str, Finding]
