"""Which episode a worker gets next. Opening a scene costs more than most episodes do."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence

from afterglare.world import Episode


class Schedule:
    def __init__(self, episodes: Iterable[Episode]) -> None:
        self._waiting: dict[str, deque[Episode]] = {}
        for episode in episodes:
            self._waiting.setdefault(episode.task, deque()).append(episode)

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def put_back(self, episode: Episode) -> None:
        self._waiting.setdefault(episode.task, deque()).appendleft(episode)

    def take(self, own: Sequence[str], taken: Collection[str]) -> Episode:
        """From `own` tasks, the last first; else from one not `taken`; else the longest queue."""
        choices = [task for task in reversed(own) if task in self._waiting]
        choices += [task for task in self._waiting if task not in taken]
        task = choices[0] if choices else max(self._waiting, key=lambda t: len(self._waiting[t]))
        episode = self._waiting[task].popleft()
        if not self._waiting[task]:
            del self._waiting[task]
        return episode
