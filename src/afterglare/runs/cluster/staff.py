"""Actors of one kind. We say how many are wanted, and Ray places them and restarts them."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import ray

from afterglare import clock
from afterglare.errors import AfterglareError, SetupError, describe
from afterglare.progress import console
from afterglare.runs.cluster.actors import Traits, software, unpack_answer
from afterglare.runs.cluster.parcels import Parcel
from afterglare.runs.inference import PATIENCE_VARIABLE
from afterglare.runs.process import patience

_MOST_RESTARTS = 20
_POLL_SECONDS = 0.1
# How long the start waits for more actors, once the last has answered. The rest join later.
_STRAGGLING_SECONDS = 20


class Member:
    """One that is refused keeps its place, or Ray would put the next one there."""

    def __init__(self, actor: Any, number: int) -> None:
        self.actor, self.number = actor, number
        self.greeting: Any = None
        self.is_ready = False
        self.refusal: AfterglareError | None = None


class Staff:
    """A pair's two episodes may run on any two nodes, so all members must have the same `traits`.

    The first to answer sets those that are not given. `settings` are a member's, by its number.
    """

    def __init__(
        self,
        role: str,
        depot: Any,
        hire: Callable[[], Any],
        settings: Callable[[int], tuple[list[Parcel], tuple]],
        traits: Mapping[str, Any],
    ) -> None:
        self._role, self._hire, self._settings = role, hire, settings
        self._software, self._depot = software(), depot
        self.traits: Traits = self._software | dict(traits)
        self.members: list[Member] = []
        self._is_started = self._is_closed = False
        self._lock = threading.RLock()

    def resize(self, wanted: int) -> None:
        """Those that Ray cannot place yet are the demand that its autoscaler sees."""
        with self._lock:
            while len(self.members) < wanted:
                number = max((each.number + 1 for each in self.members), default=0)
                self.members.append(Member(self._hire(), number))
                self.greet(self.members[-1])
            for member in self.members[wanted:][::-1]:
                if not (member.is_ready or member.refusal):
                    ray.kill(member.actor)
                    self.members.remove(member)

    def greet(self, member: Member) -> None:
        """It gets no work until it answers, which may be from another node."""
        parcels, settings = self._settings(member.number)
        patient = member.actor.answer.options(max_task_retries=-1)
        with self._lock:
            member.is_ready = False
            given = self._software, self._depot, parcels, cloudpickle.dumps(settings)
            member.greeting = patient.remote("greet", *given)

    def start(self, expected: int) -> None:
        """Any refusal is raised now, before the work. A later one only leaves that node idle."""
        count, since = len(self.wait()), time.monotonic()
        while count < expected and time.monotonic() < since + _STRAGGLING_SECONDS:
            time.sleep(_POLL_SECONDS)
            if count != (count := len(self.ready())):
                since = time.monotonic()
        self._is_started = True

    def wait(self) -> list[Member]:
        """Until one is ready."""
        for waited in range(round(patience() / _POLL_SECONDS)):
            if self._is_closed:
                raise SetupError("The workers have been stopped.")
            if ready := self.ready():
                return ready
            if all(refusals := [each.refusal for each in self.members]):
                raise SetupError(f"No {self._role} is left. {refusals[-1]}")
            if waited == round(_STRAGGLING_SECONDS / _POLL_SECONDS):
                console.print(f"Waiting for Ray to start a {self._role}.")
            clock.check()
            time.sleep(_POLL_SECONDS)
        raise SetupError(
            f"Ray has started no {self._role} in {patience():g} s. Add a node or free one (`ray "
            f"status` shows what is lacking), or set {PATIENCE_VARIABLE} to more seconds. Finished "
            "episodes are saved, and the same command goes on."
        )

    def ready(self) -> list[Member]:
        with self._lock:
            asked = {each.greeting: each for each in self.members if each.greeting}
            for greeting in ray.wait(list(asked), num_returns=len(asked), timeout=0)[0]:
                member, asked[greeting].greeting = asked[greeting], None
                try:
                    self._check(greeting)
                    member.is_ready = True
                except AfterglareError as refusal:
                    if not self._is_started:
                        raise
                    if str(refusal) not in (str(each.refusal) for each in self.members):
                        console.print(f"{refusal} The run goes on without it.")
                    member.refusal = refusal
            return [each for each in self.members if each.is_ready]

    def close(self) -> None:
        self._is_closed = True
        for member in self.members:
            ray.kill(member.actor)

    def _check(self, greeting: Any) -> None:
        try:
            node, found = unpack_answer(ray.get(greeting))
        except ray.exceptions.RayError as error:
            raise SetupError(
                f"A Ray node could not start a {self._role} ({describe(error)[-300:]}). Install "
                "this afterglare on every node, and start Ray from that environment."
            ) from None
        wanted = found | self.traits
        if changes := [f"{k} is {v}, not {wanted[k]}" for k, v in found.items() if v != wanted[k]]:
            raise SetupError(
                f"The Ray node {node} differs from the rest of this run ({'; '.join(changes)}), so "
                "its results would too. Make them alike, or start that node with --num-cpus 0 and "
                "--num-gpus 0, or not at all."
            )
        self.traits = wanted


def actor_of(kind: type, **options: Any) -> Any:
    return ray.remote(kind).options(max_restarts=_MOST_RESTARTS, **options).remote()
