"""The template process, which forks a child for each socket that Natron sends, and the loop of such a child."""

import array
import contextlib
import gc
import importlib
import io
import logging
import os
import signal
import socket
import sys
import time
import traceback
from typing import Any, List, Optional, Set, Tuple

from natron_host import calls, link

STDERR = 2


def notify(*parts: Any) -> None:
    """Send a message that has no answer. A process without a link of its own writes its last part instead."""
    if link.current is not None and link.current.pid == os.getpid():
        link.current.send(*parts)
    else:
        os.write(STDERR, (str(parts[-1]).rstrip() + "\n").encode(errors="replace"))


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            notify("log", record.levelno, f"{record.name}: {self.format(record)}")
        except Exception:
            self.handleError(record)


class Printer(io.RawIOBase):
    """Standard output. It shares the link so that all that a call has printed arrives before its result."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        notify("print", bytes(data))
        return len(data)


def libraries(known: Set[str], roots: Tuple[str, ...]) -> List[str]:
    """Return the newly imported modules that the template may import too: installed ones that start no thread."""
    if len(sys.modules) == len(known):
        return []
    new = [name for name in list(sys.modules) if name not in known]
    known.update(new)
    if not os.path.isdir("/proc/self/task") or len(os.listdir("/proc/self/task")) > 1:
        return []
    return [name for name in new if is_library(name, roots)]


def is_library(name: str, roots: Tuple[str, ...]) -> bool:
    path = str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))
    as_path = name.replace(".", os.sep)
    return any(path.startswith(os.path.join(root, as_path)) for root in roots)


def serve(natron: link.Link, roots: Tuple[str, ...]) -> None:
    """Serve one unit of work."""
    natron.turn.acquire()
    natron.send(os.getpid())
    known = set(sys.modules)
    unit = calls.new_unit()
    counted = 0.0  # seconds of CPU that Natron has been told of
    while True:
        op, view, args = natron.receive()
        natron.turn.release()
        try:
            unit.see(view)
            reply = ["done", calls.OPS[op](unit, **args), time.process_time() - counted]
            counted = time.process_time()
        except BaseException as error:
            reply = failure(error)
        if os.getpid() != natron.pid:  # a plug-in's fork has come back
            return
        with contextlib.suppress(Exception):  # the plug-in may have closed it
            sys.stdout.flush()
        natron.turn.acquire()
        imported = libraries(known, roots)
        if imported:
            natron.send("imported", imported)
        try:
            natron.send(*reply)
        except Exception as error:
            natron.send(*failure(error))


def failure(error: BaseException) -> List[Any]:
    kind = error.kind if isinstance(error, link.NatronError) else type(error).__name__
    return ["raised", kind, str(error), traceback.format_exc()]


def run_child(descriptor: int, roots: Tuple[str, ...]) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.set_inheritable(descriptor, False)
        link.current = link.Link(socket.socket(socket.AF_UNIX, fileno=descriptor))
        link.current.connection.setblocking(True)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(Printer()), "utf-8", "replace", line_buffering=True)
        serve(link.current, roots)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def next_socket(control: socket.socket) -> Optional[int]:
    """Return the socket of the next child, or None once Natron has gone."""
    descriptors = array.array("i")
    data, passed, _, _ = control.recvmsg(1, socket.CMSG_SPACE(descriptors.itemsize))
    if not data:
        return None
    descriptors.frombytes(passed[0][2][: descriptors.itemsize])
    return descriptors[0]


def reap(children: Set[int]) -> None:
    for pid in list(children):
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                continue
        children.discard(pid)


def end(children: Set[int]) -> None:
    """Kill the children that do not end by themselves, so that no engine outlives its master."""
    deadline = time.monotonic() + 0.3
    while children and time.monotonic() < deadline:
        time.sleep(0.002)
        reap(children)
    for pid in list(children):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


def preload(names: List[str]) -> None:
    for name in names:
        with contextlib.suppress(BaseException):  # each child then imports it, as the first did
            importlib.import_module(name)
    if hasattr(gc, "freeze"):
        gc.freeze()  # so that a child's collector does not copy the template's pages


def fork_children(natron: link.Link, roots: Tuple[str, ...], children: Set[int]) -> None:
    while True:
        descriptor = next_socket(natron.connection)
        if descriptor is None:
            return
        preload(natron.receive())
        try:
            pid = os.fork()
        except OSError as error:
            logging.error("cannot fork: %s", error)
        else:
            if pid == 0:
                natron.connection.close()
                run_child(descriptor, roots)
            children.add(pid)
        os.close(descriptor)
        reap(children)


def main(control: int) -> None:
    os.set_inheritable(control, False)
    natron = link.Link(socket.socket(socket.AF_UNIX, fileno=control))
    natron.send()
    (settings,) = natron.receive()
    roots = tuple(sys.path)  # before the operator's folders join it
    link.socket_path = settings["socket"]
    logging.root.handlers = [LogHandler(settings["log_level"])]
    logging.root.setLevel(settings["log_level"])
    natron.send(calls.prepare(settings["opts"]))
    children: Set[int] = set()
    signal.signal(signal.SIGCHLD, lambda *_: reap(children))
    try:
        fork_children(natron, roots, children)
    finally:
        end(children)
    os._exit(0)
