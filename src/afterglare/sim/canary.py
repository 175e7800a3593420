"""Tells a working renderer from a broken one, by drawing a picture whose look is known."""

from collections.abc import Callable

import numpy as np

from afterglare.errors import RendererError
from afterglare.sim.state import looks_alike


class Canary:
    """`draw` draws one fixed scene. A driver can go black, freeze or garble at any time."""

    def __init__(self, draw: Callable[[], np.ndarray]) -> None:
        self._draw, self._known = draw, draw()
        if _is_blank(self._known):
            raise _broken("draws blank pictures")

    def check(self) -> None:
        if not looks_alike(self._draw(), self._known):
            raise _broken("no longer draws the scene as it first did")

    def vouched(self, render: Callable[[], np.ndarray]) -> np.ndarray:
        """A blank picture can be true, as from a camera inside an object, so it is drawn again."""
        picture = render()
        if _is_blank(picture):
            self.check()
            if not looks_alike(render(), picture):
                raise _broken("dropped a picture")
        return picture


def _is_blank(picture: np.ndarray) -> bool:
    return bool(np.ptp(picture[::4, ::4].reshape(-1, 3), axis=0).max() <= 1)


def _broken(fault: str) -> RendererError:
    return RendererError(
        f"The renderer {fault}, which is a fault of this machine and not of the policy. Run "
        "`afterglare doctor`, check the GPU's free memory, or use fewer --workers."
    )
