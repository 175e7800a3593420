"""`eval`: how often does the policy succeed, clean, attacked, blind or misinstructed?"""

from afterglare.perturbations.colour import Grayscale
from afterglare.report.blocks import Section
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.results import gather
from afterglare.studies.estimate import FILMED_RUNS, Work
from afterglare.studies.harm import Tested, attack_kind
from afterglare.studies.options import AttackOptions, Known, Transfer
from afterglare.studies.rivals import Rivals
from afterglare.studies.running import EpisodeStudy, Twins
from afterglare.studies.success import GRAYSCALE, Evaluation, EvaluationSummary, summarise_results
from afterglare.studies.success_view import success_section

# The attack, its random control and the known lights.
LIGHTS = 6


class Evaluate(EpisodeStudy[EvaluationSummary], AttackOptions[EvaluationSummary]):
    """Measure success with no attack, or under an attack and its random control."""

    example = "eval --policy builtin --spotlight builtin:side-light --episodes 4"

    only_asks = True

    known: Known = False
    transfer: Transfer = None
    grayscale: bool = False
    """Also run in grayscale."""
    ablations: bool = False
    """Also run with blank cameras, and with another object's name in the instruction."""
    twins: Twins = None

    def execute(self) -> EvaluationSummary:
        plan = self.plan()
        planned, attacks = plan.episodes(self.episodes), self.attacks(plan.spec)
        rivals = Rivals.of(plan, attacks, self.known, self.transfer)
        fixed = {GRAYSCALE: Grayscale()} if self.grayscale else {}
        # A plain evaluation is itself the check of the set-up.
        is_plain = not (attacks or self.ablations or fixed)
        with self.start(plan, rivals.settings, attacks=attacks, check_setup=not is_plain) as run:
            known = rivals.kept_in(run.folder)
            run.fill(
                planned, Evaluation(plan, run.attack, self.ablations, fixed, known), "Episodes"
            )
            return self.end(run)

    def work(self, plan: Plan) -> Work:
        count = self.episodes * len(plan.tasks)
        plain = (0.5 if self.twins else 1) + self.grayscale + 2 * self.ablations
        if self.spotlight:
            return Work(count, plain * count, (LIGHTS if self.known else 2) * count + FILMED_RUNS)
        return Work(count, (plain + 2 * bool(self.patch or self.attack)) * count + FILMED_RUNS / 3)

    def summarise(self, folder: RunFolder) -> EvaluationSummary:
        return summarise_results(gather(folder), Tested.of(folder.manifest))

    def view(self, summary: EvaluationSummary, folder: RunFolder) -> Section:
        title = attack_kind(folder.manifest.settings) or "clean success"
        return success_section(title.capitalize(), summary.success, folder)
