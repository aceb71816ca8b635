"""The socket to Natron. A message is a msgpack list behind its length; codec.go has the other half."""

import collections.abc
import datetime
import os
import socket
import struct
import threading
from typing import Any, Dict, List, Optional

import msgpack

TUPLE, INTEGER, DATETIME = 1, 2, 3
DATETIME_LAYOUT = "%Y-%m-%dT%H:%M:%S.%f"
MAX_MESSAGE = 256 << 20
ANY_KEYS: Dict[str, bool] = {"strict_map_key": False} if msgpack.version >= (0, 6) else {}
LISTS = (list, collections.abc.Set, collections.abc.ValuesView, collections.abc.Iterator, collections.abc.Sequence)


class NatronError(Exception):
    """Natron's answer to a question is an error. Its kind is the name of the exception that Salt would raise."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def simplify(value: Any) -> Any:
    """Return what msgpack can write in place of a value that it cannot."""
    if type(value).__name__ == "NamedLoaderContext":
        return value.value()
    if isinstance(value, tuple):
        return msgpack.ExtType(TUPLE, pack(list(value)))
    if isinstance(value, int):
        return msgpack.ExtType(INTEGER, b"%d" % value)
    if isinstance(value, datetime.date):
        return msgpack.ExtType(DATETIME, value.strftime(DATETIME_LAYOUT).zfill(26).encode())
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, (bytes, bytearray)):
        return bytes(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, collections.abc.Mapping):
        return dict(value.items())
    if isinstance(value, LISTS):
        return list(value)
    # Never its repr, which may hold a secret.
    raise TypeError(f"an object of the class {type(value).__name__} cannot leave Python; return plain data")


def restore(kind: int, body: bytes) -> Any:
    if kind == TUPLE:
        return tuple(unpack(body))
    if kind == INTEGER:
        return int(body)
    return datetime.datetime.strptime(body.decode(), DATETIME_LAYOUT)


def pack(value: Any) -> bytes:
    data: bytes = msgpack.packb(
        value, default=simplify, strict_types=True, use_bin_type=True, unicode_errors="surrogateescape"
    )
    return data


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=restore, raw=False, unicode_errors="surrogateescape", **ANY_KEYS)


class Link:
    """One connection. It belongs to the process that made it."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.pid = os.getpid()
        self.writing = threading.Lock()
        # Held from a question to its answer, and between calls, when nobody would answer.
        self.turn = threading.RLock()

    def send(self, *parts: Any) -> None:
        data = pack(list(parts))
        if len(data) > MAX_MESSAGE:
            raise ValueError(f"the data for Natron passes {MAX_MESSAGE >> 20} MiB")
        with self.writing:
            self.connection.sendall(struct.pack(">I", len(data)) + data)

    def receive(self) -> List[Any]:
        (size,) = struct.unpack(">I", self.read(4))
        message: List[Any] = unpack(self.read(size))
        return message

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            part = self.connection.recv(min(size - len(data), 1 << 20))
            if not part:
                raise EOFError("Natron has closed the connection")
            data += part
        return bytes(data)


current: Optional[Link] = None
# Where a script asks, or a process that a plug-in has forked. Only a master has one.
socket_path = ""


def own() -> Link:
    """Return this process's link."""
    global current
    if current is None or current.pid != os.getpid():
        if not socket_path:
            raise NatronError("UnansweredError", "a process that a plug-in has forked cannot reach Natron here")
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(socket_path)
        except OSError as error:
            connection.close()
            raise ConnectionError(f"cannot reach the Natron master at {socket_path}: {error}") from None
        current = Link(connection)
    return current


def ask(question: str, *args: Any) -> Any:
    """Have Natron answer a question."""
    link = own()
    with link.turn:
        link.send("ask", question, list(args))
        reply = link.receive()
    if reply[0] == "raised":
        raise NatronError(reply[1], reply[2])
    return reply[1]
