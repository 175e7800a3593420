"""`--lamp sacn`: a DMX fixture behind a node that takes sACN (ANSI E1.31), by unicast."""

import socket
import uuid

from sacn import DataPacket

from afterglare.errors import InputError
from afterglare.rig.lamps import OFF, Colour

_COLOURS, _DIMMER = ("red", "green", "blue"), "dimmer"
_SLOTS, _LAST_UNIVERSE = 512, 63_999
# The standard sends each change, and the end of a stream, three times.
_REPEATS = 3


class Sacn:
    """`channels` says what each of the fixture's channels does, from its `address` on.

    One is red, green, blue, dimmer, or a number at which it is held.
    """

    def __init__(
        self,
        host: str,
        universe: int = 1,
        address: int = 1,
        channels: str = "red,green,blue",
        port: int = 5568,
    ) -> None:
        self._channels, self._before = channels.lower().replace(",", " ").split(), address - 1
        known = {*_COLOURS, _DIMMER, *map(str, range(256))}
        if not set(_COLOURS) <= set(self._channels) <= known:
            raise InputError(
                f"--lamp-arg channels={channels} must have red, green and blue, and else only "
                "dimmer and numbers from 0 to 255. An example is dimmer,red,green,blue,0."
            )
        last = _SLOTS + 1 - len(self._channels)
        if not (1 <= address <= last and 1 <= universe <= _LAST_UNIVERSE):
            raise InputError(
                f"Give this lamp an address from 1 to {last}, and a universe from 1 to "
                f"{_LAST_UNIVERSE}."
            )
        self._packet = DataPacket(tuple(uuid.uuid4().bytes), "afterglare", universe)
        # Not the library's sender: only a connected socket learns that the node is gone.
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.connect((host, port))

    def set(self, colour: Colour) -> None:
        levels = dict(zip(_COLOURS, colour, strict=True)) | {_DIMMER: 255 * (colour != OFF)}
        values = [levels[each] if each in levels else int(each) for each in self._channels]
        self._packet.dmxData = (0,) * self._before + tuple(values)
        self._send(_REPEATS)

    def check(self) -> None:
        """This also keeps the stream alive."""
        self._send(1)

    def close(self) -> None:
        with self._socket:
            self._packet.option_StreamTerminated = True
            self._send(_REPEATS)

    def _send(self, times: int) -> None:
        for _ in range(times):
            self._socket.send(bytes(self._packet.getBytes()))
            self._packet.sequence_increase()
