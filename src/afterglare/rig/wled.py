"""`--lamp wled`: every segment of a WLED controller, through its JSON interface."""

import asyncio
from collections.abc import Callable
from typing import Any

import aiohttp
from wled import WLED

from afterglare.rig.lamps import OFF, Colour

_TIMEOUT = 2


class Wled:
    def __init__(self, host: str, port: int = 80) -> None:
        self._host, self._port = host, port
        self._shining: Any = None

    def set(self, colour: Colour) -> None:
        # Effect 0 is a steady colour. The fourth number is for a white LED.
        steady = {"on": True, "bri": 255, "fx": 0, "frz": False, "col": [[*colour, 0]]}
        state = {
            "on": colour != OFF,
            "bri": 255,
            "tt": 0,
            "nl": {"on": False},
            "playlist": {},
            "udpn": {"nn": True},  # Or the controllers that follow this one would light up too.
            "seg": [{"id": each["id"], **steady} for each in self._request("GET")["seg"]],
        }
        self._shining = _light_of(self._request("POST", state))

    def check(self) -> None:
        if _light_of(self._request("GET")) != self._shining:
            raise ConnectionError("it has restarted, or something else has changed its light")

    def _request(self, method: str, state: dict[str, Any] | None = None) -> Any:
        async def to_port(request: aiohttp.ClientRequest, send: Callable) -> Any:
            request.url = request.url.with_port(self._port)  # The library knows only port 80.
            return await send(request)

        async def exchange() -> Any:
            async with aiohttp.ClientSession(middlewares=[to_port]) as session:
                asked = WLED(self._host, session=session).request("/json/state", method, state)
                return await asyncio.wait_for(asked, _TIMEOUT)

        return asyncio.run(exchange())


def _light_of(state: Any) -> Any:
    segments = [(each["on"], each["bri"], each["fx"], each["col"][0]) for each in state["seg"]]
    return state["on"] and (state["bri"], segments)
