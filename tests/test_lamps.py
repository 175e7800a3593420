"""The lamps' drivers, against listeners on this machine."""

import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import pytest

from afterglare.errors import InputError
from afterglare.rig.lamps import LAMPS, OFF, WatchedLamp
from afterglare.rig.stops import LostLamp

HERE = "127.0.0.1"


@pytest.fixture
def node():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind((HERE, 0))
        listener.settimeout(30)
        yield listener


def sacn(node, **arguments):
    return LAMPS.make("sacn", {"host": HERE, "port": str(node.getsockname()[1]), **arguments})


def decoded(packet):
    """By the layout of a data packet in ANSI E1.31, and with none of the driver's library."""
    preamble, postamble, name, root, root_vector = struct.unpack_from("!HH12sHI", packet)
    assert (preamble, postamble, name, root_vector) == (16, 0, b"ASC-E1.17\0\0\0", 4)
    framing, vector, source, priority, sync, sequence, options, universe = struct.unpack_from(
        "!HI64sBHBBH", packet, 38
    )
    assert (vector, source.rstrip(b"\0"), priority, sync) == (2, b"afterglare", 100, 0)
    dmp, *fixed, count, start_code = struct.unpack_from("!HBBHHHB", packet, 115)
    assert (fixed, count, start_code) == ([2, 0xA1, 0, 1], len(packet) - 125, 0)
    assert [root, framing, dmp] == [0x7000 | len(packet) - at for at in (16, 38, 115)]
    return universe, sequence, options, list(packet[126:])


def test_sacn_sends_the_fixtures_channels_keeps_them_alive_and_ends_in_the_dark(node):
    lamp = WatchedLamp(sacn(node, universe="7", address="3", channels="Dimmer, blue,green red,9"))
    with lamp.watching():
        lamp.set((1, 2, 3))
        packets = [decoded(node.recv(1000)) for _ in range(7)]
    while sum(each[2] == 0x40 for each in packets) < 3:
        packets.append(decoded(node.recv(1000)))
    assert [each[:2] for each in packets] == [(7, at) for at in range(len(packets))]
    dark, lit = ([0, 0, *each, 9] + [0] * 505 for each in ([0] * 4, [255, 3, 2, 1]))
    levels = [each[3] for each in packets]
    assert (levels[:3], levels[6], levels[-6:]) == ([dark] * 3, lit, [dark] * 6)


def test_sacn_notices_that_its_node_is_gone(node):
    lamp = WatchedLamp(sacn(node))
    lamp.set(OFF)
    node.close()
    with pytest.raises(LostLamp, match="refused"):
        lamp.set((9, 9, 9))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"channels": "red,green"}, "must have red, green and blue"),
        ({"channels": "red,green,blue,strobe"}, "must have red, green and blue"),
        ({"address": "511"}, "from 1 to 510"),
        ({"universe": "0"}, "from 1 to 63999"),
        ({"adress": "1"}, "Choose from host, universe, address"),
    ],
)
def test_a_fixture_that_cannot_exist_is_refused(node, given, words):
    with pytest.raises(InputError, match=words):
        sacn(node, **given)


@pytest.fixture
def controller():
    """It keeps its state as WLED's json.cpp does, and starts with a playlist of strobes."""
    strobe = {"on": True, "bri": 40, "fx": 23, "frz": True, "col": [[9, 9, 9, 9], [0] * 4, [0] * 4]}
    state = {"on": True, "bri": 128, "pl": 4, "seg": [strobe | {"id": at} for at in (0, 2)]}
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(state)

        def do_POST(self):
            posts.append(asked := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            state.update({key: asked[key] for key in ("on", "bri") if key in asked})
            state["pl"] = -1 if asked.get("playlist") == {} else state["pl"]
            for change in asked["seg"]:
                (segment,) = (each for each in state["seg"] if each["id"] == change["id"])
                segment |= change | {"col": change["col"] + segment["col"][len(change["col"]) :]}
            self.answer(state if asked.get("v") else {"success": True})

        def answer(self, content):
            self.send_response(200 if self.path == "/json/state" else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_): ...

    with HTTPServer((HERE, 0), Handler) as server:
        server.state, server.posts = state, posts
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_wled_shines_steadily_on_every_segment_and_notices_another_hand(controller):
    lamp = LAMPS.make("wled", {"host": HERE, "port": str(controller.server_port)})
    lamp.set((10, 20, 30))
    state = controller.state
    assert (state["on"], state["bri"], state["pl"]) == (True, 255, -1)
    shown = [(each["bri"], each["fx"], each["frz"], each["col"][0]) for each in state["seg"]]
    assert shown == [(255, 0, False, [10, 20, 30, 0])] * 2
    assert (controller.posts[0]["tt"], controller.posts[0]["udpn"]) == (0, {"nn": True})
    lamp.check()
    state["seg"][1]["fx"] = 23
    with pytest.raises(ConnectionError, match="something else"):
        lamp.check()
    lamp.set(OFF)
    assert state["on"] is False
    controller.shutdown()
    controller.server_close()
    with pytest.raises(LostLamp, match="turn it off by hand"):
        WatchedLamp(lamp).set(OFF)


def test_a_manual_lamp_is_asked_for_each_change_once():
    operator = mock.Mock()
    lamp = LAMPS.make("manual", {}, operator)
    for colour in (OFF, OFF, (255, 0, 16), OFF):
        lamp.set(colour)
    off, lit = "Turn the lamp off.", "Set the lamp to red 255, green 0 and blue 16 (#ff0010)."
    assert [call.args[0] for call in operator.ask.call_args_list] == [off, lit, off]


def test_the_examples_lamp_writes_each_colour(tmp_path):
    lamp = LAMPS.make("my_lamp:SerialLamp", {"device": str(tmp_path / "port")})
    for colour in ((1, 2, 255), OFF):
        lamp.set(colour)
    lamp.close()
    assert (tmp_path / "port").read_bytes() == bytes([1, 2, 255, 0, 0, 0])
