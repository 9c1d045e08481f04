"""A way to the shared broker that a test may stall or cut."""

import math
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

LOOPBACK = "127.0.0.1"


class KafkaProxy:
    """Rewrites the broker's own address in its replies, so that a client keeps coming through the proxy."""

    def __init__(self, broker: str) -> None:
        self._broker_port = int(broker.rpartition(":")[2])
        self._listener = socket.create_server((LOOPBACK, 0))
        self._port = self._listener.getsockname()[1]
        self._connections: list[socket.socket] = []
        self._flowing = threading.Event()
        self._flowing.set()
        self._stall_at: int | None = None
        self._allowance = math.inf
        self.address = f"{LOOPBACK}:{self._port}"

    def __enter__(self) -> Self:
        _in_background(self._accept)
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.resume()

    def stall(self) -> None:
        """Hold back every reply, as a paused broker would."""
        self._flowing.clear()

    def stall_at(self, api_key: int) -> None:
        """Stall when a request of this kind passes."""
        self._stall_at = api_key

    def stall_after(self, size: int) -> None:
        """Stall once the replies have held so many bytes."""
        self._allowance = size

    def is_stalled(self) -> bool:
        return not self._flowing.is_set()

    def resume(self) -> None:
        self._stall_at, self._allowance = None, math.inf
        self._flowing.set()

    def cut(self) -> None:
        """Break the open connections."""
        while self._connections:
            _hang_up(self._connections.pop())

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            broker = socket.create_connection((LOOPBACK, self._broker_port))
            self._connections += [client, broker]
            _in_background(self._pass_frames, client, broker, self._request)
            _in_background(self._pass_frames, broker, client, self._reply)

    def _request(self, frame: bytes) -> bytes:
        if int.from_bytes(frame[:2]) == self._stall_at:
            self.stall()
        return frame

    def _reply(self, frame: bytes) -> bytes:
        self._allowance -= len(frame)
        if self._allowance < 0:
            self.stall()
        self._flowing.wait()
        theirs, ours = (LOOPBACK.encode() + port.to_bytes(4) for port in (self._broker_port, self._port))
        return frame.replace(theirs, ours)

    @staticmethod
    def _pass_frames(source: socket.socket, target: socket.socket, change: Callable[[bytes], bytes]) -> None:
        try:
            with source.makefile("rb") as frames:
                while size := frames.read(4):
                    target.sendall(size + change(frames.read(int.from_bytes(size))))
        finally:
            _hang_up(target)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    def until_closed() -> None:
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=until_closed, daemon=True).start()
