"""msgpack messages over a WebSocket, with a time limit on every wait."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from http import HTTPStatus
from socket import SHUT_RDWR
from typing import Any

import msgpack
import numpy as np
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from afterglare.errors import PolicyError
from afterglare.policies.address import Address
from afterglare.policies.servers.api_key import KEY_VARIABLE, api_key
from afterglare.policies.servers.credentials import authorization, without_secrets
from afterglare.policies.source import PolicySource

_LARGEST_MESSAGE = 64 * 2**20
# After this many, a hung server would cost the timeout again for every episode that is left.
_MOST_SILENCES = 3
_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)

_log = logging.getLogger(__name__)
_log.setLevel(logging.INFO)  # At DEBUG, websockets logs each header, and so each secret.


class ServerFailure(PolicyError):
    """The server answered, with an error of its own."""


class Channel:
    """Opens again after a failure, so that a late answer is never taken for the next one."""

    def __init__(self, source: PolicySource, address: Address) -> None:
        self.source, self._address = source, address
        self._socket: ClientConnection | None = None
        self._closing = contextlib.ExitStack()
        self._silences = 0

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    def close(self) -> None:
        self._closing.close()
        self._socket = None

    def send(self, message: object) -> None:
        with self._connected() as socket:
            # A send blocks once a hung server's buffers are full.
            alarm = threading.Timer(self.source.timeout, socket.socket.shutdown, [SHUT_RDWR])
            alarm.daemon = True
            alarm.start()
            try:
                socket.send(msgpack.packb(message))
            finally:
                alarm.cancel()

    def receive(self) -> dict[Any, Any]:
        with self._connected() as socket:
            return self._decode(socket.recv(self.source.timeout))

    def greeting(self, seconds: float) -> dict[Any, Any] | None:
        """What the server says unasked, if anything."""
        with self._connected() as socket, contextlib.suppress(TimeoutError):
            return self._decode(socket.recv(seconds))
        return None

    def failure(self, text: object) -> ServerFailure:
        lines = without_secrets(str(text), self._address).strip().splitlines()
        last_line = (lines or ["no reason"])[-1][:300]
        return ServerFailure(
            f"The server at {self.source.name} failed ({last_line}). See its log, and check that "
            "it serves a LIBERO policy."
        )

    def stranger(self, why: str) -> PolicyError:
        return PolicyError(
            f"The server at {self.source.name} is not an openpi or vla-eval server for LIBERO: "
            f"{why}. Check the port, and what it serves."
        )

    def actions(self, value: Any) -> np.ndarray:
        """(steps, 7) from a list, or from either protocol's array. Only numbers are built."""
        try:
            if isinstance(value, dict):
                # openpi's keys are bytes.
                parts = {os.fsdecode(key): part for key, part in value.items()}
                value = np.frombuffer(parts["data"], parts["dtype"]).reshape(parts["shape"])
            rows = np.atleast_2d(np.asarray(value, float))
        except (KeyError, TypeError, ValueError):
            raise self.stranger("its answer holds no array of actions") from None
        if rows.ndim != 2 or rows.shape[1] != 7 or not len(rows):
            raise self.stranger(f"its actions have shape {rows.shape}, not (steps, 7)")
        return rows

    def _refusal(self, status: int) -> PolicyError:
        sent = f"key in {KEY_VARIABLE}" if api_key() else "password and its percent-encoding"
        remedy = (
            f"Check the {sent}. It does not follow a redirect to another host or "
            "port, so give the server's final address."
            if api_key() or self._address.login
            else f"If it needs an API key, set {KEY_VARIABLE} to that key."
        )
        return PolicyError(
            f"The server at {self.source.name} refused access (HTTP {status}). {remedy}"
        )

    def _decode(self, frame: str | bytes) -> dict[Any, Any]:
        self._silences = 0
        if isinstance(frame, str):  # openpi sends a traceback so.
            raise self.failure(frame)
        try:
            message = msgpack.unpackb(frame)
        except ValueError:
            message = None
        if not isinstance(message, dict):
            raise self.stranger("it does not answer in msgpack maps")
        return message

    @contextlib.contextmanager
    def _connected(self) -> Iterator[ClientConnection]:
        source = self.source
        try:
            if self._silences >= _MOST_SILENCES:
                raise TimeoutError
            self._socket = self._socket or self._closing.enter_context(
                connect(
                    self._address.uri,
                    # websockets drops it from a redirect to another host or port.
                    additional_headers=authorization(self._address),
                    logger=_log,
                    compression=None,
                    open_timeout=source.timeout,
                    # openpi answers no ping while its model runs.
                    ping_interval=None,
                    close_timeout=1,
                    max_size=_LARGEST_MESSAGE,
                )
            )
            yield self._socket
        except TimeoutError:
            self.close()
            self._silences += 1
            raise PolicyError(
                f"The server at {source.name} gave no answer in {source.timeout:g} s. "
                "Check that it is alive and speaks openpi or vla-eval, or raise --timeout."
            ) from None
        except (OSError, ValueError, WebSocketException) as error:
            self.close()
            if isinstance(error, InvalidStatus) and error.response.status_code in _REFUSALS:
                raise self._refusal(error.response.status_code) from None
            # Before `describe`, which would change a password that holds two spaces.
            said = without_secrets(str(error), self._address)
            cause = f"{type(error).__name__}: {' '.join(said.split())}"
            raise PolicyError(
                f"No policy server answers at {source.name} ({cause}). "
                "Start an openpi or vla-eval server, and check the host and port."
            ) from None
        except PolicyError:
            self.close()
            raise


def packed_array(array: np.ndarray) -> dict[str, Any]:
    return {
        "__ndarray__": True,
        "data": array.tobytes(),
        "dtype": array.dtype.str,
        "shape": array.shape,
    }
