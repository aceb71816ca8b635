"""Makes Salt's library see the estate that Natron runs, in place of files and sockets that only Salt's daemons keep.

Each change is made on a class or a module, so it also holds for a plug-in that reads the configuration again.
"""

import functools
import inspect
import os
import struct
import time
import types
from typing import Any, Callable, Dict, Generator, Iterable, Optional, Set, Tuple

import msgpack
import salt.cache
import salt.channel.client
import salt.client.mixins
import salt.config
import salt.exceptions
import salt.fileserver
import salt.loader.lazy
import salt.utils.event
import salt.utils.hashutils
import salt.utils.minions

from natron_host import link

Function = Callable[..., Any]

# Natron's name for the kind of each loader that may hold its functions, by the loader's tag.
KINDS = {"module": "modules", "runners": "runners", "wheel": "wheel", "returner": "returners"}


def ask(question: str, *args: Any) -> Any:
    """Ask Natron, and raise its errors as Salt's."""
    try:
        return link.ask(question, *args)
    except link.NatronError as error:
        raise getattr(salt.exceptions, error.kind, salt.exceptions.CommandExecutionError)(str(error)) from None


def ask_if_served(question: str, *args: Any) -> Any:
    """Return None for a question that this Natron process does not take."""
    try:
        return link.ask(question, *args)
    except link.NatronError as error:
        if error.kind != "UnansweredError":
            raise
        return None


def replace(owner: Any, name: str) -> Callable[[Function], None]:
    """Put a function in the place of a method. It gets the original as its first argument."""

    def install(function: Function) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        setattr(owner, name, method)

    return install


def native(loader: Any, name: str) -> Function:
    """Return one of Natron's functions, in the form that a loader holds."""

    def function(*args: Any, **kwargs: Any) -> Any:
        named = {key: value for key, value in kwargs.items() if not key.startswith("__pub_")}
        result, retcode = ask(KINDS[loader.tag] + ".call", name, list(args), named)
        if retcode:
            loader.pack["__context__"]["retcode"] = retcode
        return result

    function.__name__ = name.partition(".")[2]
    function.__doc__ = "Served by Natron."
    return function


def serve_functions() -> None:
    """Put Natron's functions in Salt's loaders: those that it prefers, and those that Salt lacks."""

    @replace(salt.loader.lazy.LazyLoader, "clear")
    def clear(original: Function, loader: Any) -> None:
        original(loader)
        if loader.tag == "runners":
            for name in link.ask("runners.programs"):
                loader.disabled.add(name)
                loader.file_mapping.pop(name, None)
        if loader.tag in KINDS:
            for name in ask_if_served(KINDS[loader.tag] + ".preferred") or ():
                loader._dict[name] = native(loader, name)

    @replace(salt.loader.lazy.LazyLoader, "_load")
    def load(original: Function, loader: Any, name: str) -> Any:
        found = original(loader, name)
        if name not in loader._dict and loader.tag in KINDS and ask_if_served(KINDS[loader.tag] + ".has", name):
            loader._dict[name] = native(loader, name)
            return True
        return found


class MinionData:
    """Grains, pillar and mine. A scan of many minions costs one question, and a look at one minion fetches no other."""

    SCAN = 4  # so many minions in a row make a scan
    SECONDS = 10  # for which the rest of a scan stands

    def __init__(self) -> None:
        self.recent: Dict[str, Set[str]] = {}
        self.scans: Dict[str, Dict[str, Any]] = {}
        self.expires = 0.0

    def fetch(self, kind: str, minion: str) -> Any:
        if time.monotonic() > self.expires:
            self.forget()
        if minion in self.scans.get(kind, {}):
            return self.scans[kind].pop(minion)  # so that the next look is a fresh one
        recent = self.recent.setdefault(kind, set())
        recent.add(minion)
        if len(recent) < self.SCAN:
            return ask("data.fetch", kind, [minion]).get(minion)
        recent.clear()
        self.scans[kind] = ask("data.fetch", kind, None)
        return self.scans[kind].pop(minion, None)

    def forget(self) -> None:
        self.recent, self.scans, self.expires = {}, {}, time.monotonic() + self.SECONDS


DATA_KINDS = ("grains", "pillar", "mine")


def held_at(bank: str, key: Optional[str]) -> Optional[Tuple[str, Tuple[str, ...]]]:
    """Return the minion and the kinds of data at a place in Salt's cache, or None for a place that is not Natron's.

    Salt 3008 has a bank for each kind. Earlier releases have one for each minion, with the keys data and mine.
    """
    if bank in DATA_KINDS and key is not None:
        return key, (bank,)
    top, _, minion = bank.partition("/")
    if top == "minions" and minion and "/" not in minion and key in ("data", "mine"):
        return minion, ("grains", "pillar") if key == "data" else ("mine",)
    return None


def serve_cache() -> None:
    """Serve the minions' data. Every other bank stays with the operator's cache driver."""
    data = MinionData()

    @replace(salt.cache.Cache, "fetch")
    def fetch(original: Function, cache: Any, bank: str, key: str) -> Any:
        place = held_at(bank, key)
        if place is None:
            return original(cache, bank, key)
        minion, kinds = place
        found = {kind: data.fetch(kind, minion) for kind in kinds}
        if len(kinds) == 1:
            return found[kinds[0]] or {}
        return {kind: value or {} for kind, value in found.items()} if any(found.values()) else {}

    @replace(salt.cache.Cache, "list")
    def list_keys(original: Function, cache: Any, bank: str) -> Any:
        if bank == "minions" or bank in DATA_KINDS:
            data.forget()
            return ask("data.minions", "mine" if bank == "mine" else "grains")
        return original(cache, bank)

    @replace(salt.cache.Cache, "contains")
    def contains(original: Function, cache: Any, bank: str, key: Optional[str] = None) -> Any:
        return bool(cache.fetch(bank, key)) if held_at(bank, key) else original(cache, bank, key)

    @replace(salt.cache.Cache, "flush")
    def flush(original: Function, cache: Any, bank: str, key: Optional[str] = None) -> Any:
        place = held_at(bank, key)
        if place is None:
            return original(cache, bank, key)
        data.forget()
        return ask("data.clear", *place)

    @replace(salt.cache.Cache, "store")
    def store(original: Function, cache: Any, bank: str, key: str, *args: Any, **kwargs: Any) -> Any:
        place = held_at(bank, key)
        if place is None:
            return original(cache, bank, key, *args, **kwargs)
        minion, kinds = place
        value = args[0] if args else kwargs["data"]
        data.forget()
        return ask("data.store", minion, {kinds[0]: value} if len(kinds) == 1 else {k: value.get(k) for k in kinds})


def serve_presence() -> None:
    @replace(salt.utils.minions.CkMinions, "connected_ids")
    def connected_ids(
        _original: Function, _checker: Any, subset: Optional[Iterable[str]] = None, show_ip: bool = False, **old: Any
    ) -> Set[Any]:
        wanted = set(subset or ())
        present = [item for item in ask("data.present").items() if not wanted or item[0] in wanted]
        return set(present) if show_ip or old.get("show_ipv4") else {minion for minion, _ in present}


@functools.lru_cache(None)  # once is enough
def leave_runners_unrecorded() -> None:
    """Let this process's RunnerClient and WheelClient fire no events and store no jobs.

    That is for a pillar's compilation, whose calls Natron does not record either. Their results may be secrets.
    """
    salt.client.mixins.SyncClientMixin.store_job = False

    @replace(salt.utils.event.SaltEvent, "fire_event")
    def fire_event(original: Function, events: Any, data: Any, tag: str, *args: Any, **kwargs: Any) -> Any:
        return tag.startswith(("salt/run/", "salt/wheel/")) or original(events, data, tag, *args, **kwargs)


def file_backend(opts: Dict[str, Any]) -> Dict[str, Function]:
    """Return the functions of a file server back end that serves what Natron does."""

    def find_file(path: str, saltenv: str = "base", **_: Any) -> Dict[str, Any]:
        local = ask("files.find", saltenv, path)
        return {"path": local, "rel": path, "stat": list(os.stat(local))} if local else {"path": "", "rel": ""}

    def serve_file(load: Dict[str, Any], found: Dict[str, Any]) -> Dict[str, Any]:
        with open(found["path"], "rb") as file:
            file.seek(load["loc"])
            return {"data": file.read(opts["file_buffer_size"]), "dest": found["rel"]}

    def file_hash(_load: Dict[str, Any], found: Dict[str, Any]) -> Dict[str, Any]:
        return {"hsum": salt.utils.hashutils.get_hash(found["path"], opts["hash_type"]), "hash_type": opts["hash_type"]}

    def listing(what: str) -> Function:
        return lambda load: ask("files." + what, load["saltenv"], load.get("prefix", ""))

    return {
        "natron.envs": lambda: ask("files.envs"),
        "natron.find_file": find_file,
        "natron.serve_file": serve_file,
        "natron.file_hash": file_hash,
        "natron.file_list": listing("files"),
        "natron.dir_list": listing("dirs"),
        "natron.file_list_emptydirs": listing("empty_dirs"),
        "natron.symlink_list": listing("symlinks"),
    }


def serve_files(file_roots: Any) -> None:
    """Serve salt://, unless a plug-in has given its file server other roots."""

    @replace(salt.fileserver.Fileserver, "__init__")
    def construct(original: Function, server: Any, opts: Dict[str, Any]) -> None:
        if opts.get("file_roots") != file_roots:
            original(server, opts)
            return
        server.opts = opts
        server.servers = file_backend(opts)
        server.backends = lambda back=None: ["natron"]
        server.destroy = lambda: None


class MasterChannel:
    """A minion's requests, which go over the session that Natron holds."""

    def __init__(self, opts: Dict[str, Any], **_: Any) -> None:
        self.opts = opts
        self.auth = types.SimpleNamespace(gen_token=lambda _clear: b"")  # Natron adds the real one

    def send(self, load: Dict[str, Any], *_: Any, raw: bool = False, **__: Any) -> Any:
        reply = ask("master.request", load)
        if load.get("cmd") == "_serve_file" and isinstance(reply.get("data"), str):  # the wire has no bytes
            reply["data"] = reply["data"].encode()
        return reply

    def crypted_transfer_decode_dictentry(self, load: Dict[str, Any], *_: Any, **__: Any) -> Any:
        return self.send(load)

    def close(self) -> None:
        pass

    def __enter__(self) -> "MasterChannel":
        return self

    def __exit__(self, *_: Any) -> None:
        pass


def read_events_without_lengths() -> None:
    """Let Salt 3006.26, which alone expects a length before each event, read the event socket of any master."""
    try:
        from salt.ext.tornado.gen import coroutine
        from salt.transport.ipc import IPCMessageSubscriber

        if "read_bytes(4)" not in inspect.getsource(IPCMessageSubscriber._read):
            return
    except (ImportError, OSError):
        return

    def with_lengths(read_bytes: Function) -> Any:
        events = msgpack.Unpacker(raw=False, unicode_errors="surrogateescape", max_buffer_size=0, **link.ANY_KEYS)
        framed = bytearray()

        def read(size: int) -> Generator[Any, bytes, bytes]:
            while len(framed) < size:
                events.feed((yield read_bytes(1 << 16, partial=True)))
                for event in events:
                    data = msgpack.packb(event, use_bin_type=True, unicode_errors="surrogateescape")
                    framed.extend(struct.pack(">I", len(data)) + data)
            taken = bytes(framed[:size])
            del framed[:size]
            return taken

        return coroutine(read)

    @replace(IPCMessageSubscriber, "_read")
    def read_event(original: Function, subscriber: Any, *args: Any, **kwargs: Any) -> Any:
        if subscriber.stream is not None and "read_bytes" not in vars(subscriber.stream):
            subscriber.stream.read_bytes = with_lengths(subscriber.stream.read_bytes)
        return original(subscriber, *args, **kwargs)


def serve_config(opts: Dict[str, Any]) -> None:
    """Give a plug-in that reads the master's configuration again the options that Natron settles itself."""
    # Natron keeps the jobs, and writes them to the operator's job cache itself. Salt's clients would do so again.
    opts["master_job_cache"] = "local_cache"

    @replace(salt.config, "master_config")
    def master_config(original: Function, *args: Any, **kwargs: Any) -> Any:
        read = original(*args, **kwargs)
        if read["sock_dir"] == opts["sock_dir"]:
            read.update({name: opts[name] for name in ("extension_modules", "master_job_cache", "utils_dirs")})
        return read


def attach(opts: Dict[str, Any]) -> None:
    """Make all the changes that suit a master's or a minion's options."""
    serve_functions()
    serve_files(opts["file_roots"])
    if opts["__role"] != "master":
        salt.channel.client.ReqChannel.factory = staticmethod(MasterChannel)
        return
    serve_config(opts)
    serve_cache()
    serve_presence()
    if not opts.get("event_socket_lengths"):
        read_events_without_lengths()
