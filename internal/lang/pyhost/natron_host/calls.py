"""What Natron may ask a child to do. Each function in OPS takes the unit, and the call's keywords."""

import collections
import collections.abc
import contextlib
import copy
import inspect
import io
import logging
import os
import sys
import tempfile
import threading
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import salt.exceptions
import salt.loader.lazy
import salt.state
import salt.utils.aggregation
import salt.utils.args
import salt.utils.decorators.jinja
import salt.utils.event
import salt.utils.jinja
import salt.utils.templates
import salt.version

from natron_host import estate, link, loaders, old_cache
from natron_host.loaders import Unit

Function = Callable[..., Any]
log = logging.getLogger("natron")


class UnavailableError(Exception):
    """There is no such function. The message says why, if that is known."""


class ArgumentError(Exception):
    """The arguments do not fit the function's parameters."""


def prepare(opts: Dict[str, Any]) -> str:
    """Set the template up, and return Salt's version."""
    loaders.prepare(opts)
    return str(salt.version.__version__)


def new_unit() -> Unit:
    return Unit()


def why_missing(loader: Any, module: str) -> str:
    if module not in loader.missing_modules or module in loader.loaded_modules:
        return ""
    reason = loader.missing_modules[module]
    if isinstance(reason, BaseException):
        return f"{module} cannot be imported: {type(reason).__name__}: {reason}"
    return f"'{module}' __virtual__ returned False" + (f": {reason}" if reason else "")


def find(unit: Unit, kind: str, name: str) -> Any:
    loader = unit.loader(kind)
    if name not in loader:
        raise UnavailableError(why_missing(loader, name.partition(".")[0]))
    return loader[name]


def parameters(function: Function) -> Tuple[List[str], List[str], bool]:
    """Return the named parameters, those without a default, and whether any other keyword is taken."""
    declared = inspect.signature(function).parameters.values()
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_keywords = any(p.kind == p.VAR_KEYWORD for p in declared)
    return [p.name for p in named], [p.name for p in named if p.default is p.empty], takes_keywords


def source_of(function: Function) -> str:
    function = getattr(function, "func", function)  # of a partial
    return str(getattr(sys.modules.get(function.__module__), "__file__", ""))


def depending_on_grains(loader: Any, module: str) -> Dict[str, Function]:
    """Return the functions of a module that does not load with the master's grains, and may with a minion's."""
    for source in list(sys.modules.values()):
        names = getattr(source, "__dict__", {})
        own_name = names.get("__virtualname__", str(names.get("__name__")).rpartition(".")[2])
        code = getattr(names.get("__virtual__"), "__code__", None)
        if own_name == module and code and "__grains__" in code.co_names and f".ext.{loader.tag}." in names["__name__"]:
            return {f"{module}.{n}": f for n, f in names.items() if inspect.isfunction(f) and not n.startswith("_")}
    return {}


def describe(unit: Unit, kind: str, module: str, own_dirs: List[str]) -> Dict[str, Any]:
    """Describe a module, or all modules if it takes a look at all to find that there is none of the name."""
    loader = unit.loader(kind)
    folders = tuple(os.path.join(folder, "") for folder in own_dirs)
    own_files = [name for name, place in loader.file_mapping.items() if place[0].startswith(folders)]
    for name in own_files:
        loader._load_module(name)
    # Several files may load under one name, and an operator's adds to Salt's. Those are found by a part of theirs.
    for name in [name for name in loader.file_mapping if module in name and name not in loader.loaded_files]:
        loader._load_module(name)
    complete = module not in loader.loaded_modules and module not in loader.file_mapping
    if complete:
        loader._load_all()
    functions = dict(loader._dict)
    if loaders.base_opts["__role"] == "master" and module not in loader.loaded_modules:
        functions.update(depending_on_grains(loader, module))
    wanted = {module, *loader.loaded_modules, *loader.missing_modules} if complete else {module}
    modules = {name: ([], why_missing(loader, name)) for name in wanted}  # type: Dict[str, Tuple[List[Any], str]]
    for name, function in functions.items():
        described = modules.get(name.partition(".")[0])
        if described is not None and function.__module__ != estate.__name__:
            is_own = source_of(function).startswith(folders)
            described[0].append([name, function.__doc__, is_own, *parameters(function)])
    return {"modules": modules, "complete": complete}


class JobEvents:
    """A runner's __jid_event__. It connects at its first use."""

    def __init__(self, opts: Dict[str, Any], tag: str) -> None:
        self.opts, self.tag = opts, tag

    def fire_event(self, data: Any, tag: str) -> None:
        with salt.utils.event.get_master_event(self.opts, self.opts["sock_dir"], listen=False) as events:
            events.fire_event(data, salt.utils.event.tagify(tag, base=self.tag))
        if tag == "progress" and isinstance(data, dict):  # as salt-run shows it
            print(data.get("message", data.get("data", data)))


@contextlib.contextmanager
def module_globals_of(loader: Any, names: Dict[str, Any]) -> Iterator[None]:
    loader.inject_globals = names
    try:
        yield
    finally:
        loader.inject_globals = {}


def snapshot(value: Any) -> Optional[bytes]:
    """Return what tells whether a function has changed an argument."""
    try:
        return link.pack(value) if isinstance(value, (dict, list)) else None
    except (TypeError, ValueError):
        return None


def invoke(
    unit: Unit, kind: str, name: str, args: List[Any], kwargs: Dict[str, Any], module_globals: Dict[str, Any]
) -> Dict[str, Any]:
    function = find(unit, kind, name)
    named, _, takes_keywords = parameters(function)
    kwargs = {k: v for k, v in kwargs.items() if takes_keywords or k in named or not k.startswith("__")}
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"{name.partition('.')[2]}() {error}") from None
    if "__tag__" in module_globals:
        module_globals["__jid_event__"] = JobEvents(unit.opts(kind), module_globals["__tag__"])
    given: Dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    before = {key: snapshot(value) for key, value in given.items()}
    unit.context.pop("retcode", None)
    with module_globals_of(unit.loader(kind), module_globals):
        result = function(*args, **kwargs)
    if isinstance(result, collections.abc.Iterator):  # it needs its loader while it runs
        result = unit.loader(kind).run(list, result)
    if kind == "engines":  # which may leave its work to threads
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()
    return {
        "value": result,
        "retcode": unit.context.get("retcode"),
        "outputter": getattr(function, "__outputter__", None),
        "changed": {key: value for key, value in given.items() if snapshot(value) not in (None, before[key])},
    }


def ext_pillar(unit: Unit, name: str, config: Any, minion: str, extra_minion_data: Dict[str, Any]) -> List[Any]:
    """Return the source's answer, and the pillar so far if the source has changed that."""
    function = find(unit, "pillar", name + ".ext_pillar")
    args = [] if isinstance(config, dict) else config if isinstance(config, list) else [config]
    kwargs = dict(config) if isinstance(config, dict) else {}
    if extra_minion_data and "extra_minion_data" in parameters(function)[0]:
        kwargs["extra_minion_data"] = extra_minion_data
    before = link.pack(unit.pillar)
    so_far = unit.pillar
    if loaders.RELEASE < 3008:  # whose __pillar__ is empty meanwhile
        so_far = dict(unit.pillar)
        unit.pillar.clear()
    try:
        answer = function(minion, so_far, *args, **kwargs)
        after = link.pack(so_far)
        return [link.unpack(link.pack(answer)), None if after == before else link.unpack(after)]
    finally:
        unit.see({"pillar": link.unpack(before)})  # which is what Natron takes this process to hold


@contextlib.contextmanager
def as_file(path: str, text: str) -> Iterator[str]:
    """Yield the path of a file with this text, since the py renderer reads no other."""
    if os.path.isfile(path):
        yield path
        return
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".sls") as file:
        file.write(text)
        file.flush()
        yield file.name


def holds_aggregate(data: Any) -> bool:
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return isinstance(data, salt.utils.aggregation.Aggregate) or any(holds_aggregate(item) for item in items)


def render(unit: Unit, name: str, argline: str, data: Any, source: Dict[str, Any], keywords: Dict[str, Any]) -> Any:
    """Run one step of a chain of renderers."""
    renderers = unit.loader("renderers")
    if name in ("pyobjects", "stateconf"):
        renderers.pack["__states__"] = keywords["_states"] = unit.loader("states")
    function = find(unit, "renderers", name + ".render")
    if argline:
        keywords["argline"] = argline
    if unit.is_compiling_pillar():
        keywords["_pillar_rend"] = True
    keywords["renderers"] = salt.loader.lazy.FilterDictWrapper(renderers, ".render")
    sys.dont_write_bytecode = True  # or the py renderer would leave files in the operator's tree
    with as_file(source["path"], source["text"]) as path:
        data = io.StringIO(data) if isinstance(data, str) else data
        result = function(data, source["saltenv"], source["sls"], tmplpath=path, **keywords)
    if source["merges_aggregates"] and holds_aggregate(result):
        raise salt.exceptions.SaltRenderError("Natron does not merge !aggregate across files; use pillar_merge_lists")
    return result.getvalue() if isinstance(result, io.StringIO) else result


def template(unit: Unit, engine: str, source: Dict[str, Any], variables: Dict[str, Any]) -> Any:
    """Render a file's template, as file.managed does."""
    if engine not in salt.utils.templates.TEMPLATE_REGISTRY:
        raise UnavailableError("Salt has no such template engine")
    context = {
        "salt": unit.loader("modules"),
        "opts": unit.opts("renderers"),
        "grains": unit.grains,
        "pillar": unit.pillar,
        "saltenv": source["saltenv"],
        **variables,
        "context": variables,
    }
    sys.dont_write_bytecode = True
    with as_file("", source["text"]) as path:
        result = salt.utils.templates.TEMPLATE_REGISTRY[engine](path, to_str=True, **context)
    if not result["result"]:
        raise salt.exceptions.SaltRenderError(result["data"])
    if engine != "py":
        return result["data"]
    with open(result["data"], encoding="utf-8") as file:  # that engine alone answers with a file
        os.remove(result["data"])
        return file.read()


def jinja_filters(unit: Unit, own_dirs: List[str]) -> Dict[str, Function]:
    """Return Salt's filters, and those that the operator's utils and modules add."""
    folders = tuple(os.path.join(folder, "") for folder in own_dirs)
    filters: Dict[str, Function] = salt.utils.decorators.jinja.JinjaFilter.salt_jinja_filters
    for loader in (unit.loader("utils"), unit.loader("modules")):
        for name, place in list(loader.file_mapping.items()):
            if place[0].startswith(folders) and name not in loader.loaded_files:
                loader._load_module(name)
    return filters


def list_filters(unit: Unit, own_dirs: List[str]) -> List[str]:
    return list(jinja_filters(unit, own_dirs))


def apply_filter(unit: Unit, name: str, args: List[Any], kwargs: Dict[str, Any], own_dirs: List[str]) -> Any:
    function = jinja_filters(unit, own_dirs)[name]
    return unit.loader("modules").run(function, *args, **kwargs)


class Fetched:
    """__running__ or __lowstate__, which few states read, and which grow with the run."""

    def __init__(self, question: str) -> None:
        self.question = question
        self.fetched: Any = None

    @property
    def data(self) -> Any:
        if self.fetched is None:
            self.fetched = estate.ask(self.question)
        return self.fetched


class FetchedDict(Fetched, collections.UserDict):  # type: ignore[type-arg,override]
    pass


class FetchedList(Fetched, collections.UserList):  # type: ignore[type-arg,override]
    def __getitem__(self, index: Any) -> Any:
        return self.data[index]


def apply_state(unit: Unit, name: str, low: Dict[str, Any], saltenv: str) -> Any:
    """Call one state function. Natron has seen to its requisites and guards."""
    function = find(unit, "states", name)
    states = unit.loader("states")
    call = salt.utils.args.format_call(
        function, low, initial_ret={"full": name}, expected_extra_kws=salt.state.STATE_INTERNAL_KEYWORDS
    )
    names = {
        "__low__": low,
        "__env__": saltenv,
        "__user__": unit.opts("states")["user"],
        "__instance_id__": str(id(unit)),
        "__running__": FetchedDict("state.running"),
        "__lowstate__": FetchedList("state.chunks"),
    }
    with module_globals_of(states, names):
        init = low["state"] + ".mod_init"
        if init in states._dict and not unit.initialized_states.get(init):
            unit.initialized_states[init] = bool(states[init](low))
        return function(*call["args"], **call["kwargs"])


def own_grains(unit: Unit, own_dirs: List[str]) -> List[Any]:
    """Return what each function in the operator's grains modules gives. One that fails is left out, as in Salt."""
    loader = unit.loader("grains")
    folders = tuple(os.path.join(folder, "") for folder in own_dirs)
    for name, place in list(loader.file_mapping.items()):
        if place[0].startswith(folders) and not loader._load_module(name):
            reason = why_missing(loader, name)
            log.log(logging.ERROR if "import" in reason else logging.DEBUG, reason)
    layers = []
    so_far = dict(unit.grains)
    for name in list(loader._dict):
        try:
            offered = {"grains": so_far, "proxy": None}
            layer = loader[name](**{key: offered[key] for key in parameters(loader[name])[0] if key in offered})
            if isinstance(layer, dict):
                layers.append(link.unpack(link.pack(layer)))
                so_far.update(layer)
        except Exception:
            log.exception("the custom grains of %s are missing", name)
    return layers


def beacon(unit: Unit, name: str, config: List[Any]) -> Any:
    look = find(unit, "beacons", name + ".beacon")
    if name + ".validate" in unit.loader("beacons")._dict:
        is_valid, comment = find(unit, "beacons", name + ".validate")(copy.deepcopy(config[:-1]))
        if not is_valid:
            raise salt.exceptions.SaltInvocationError(comment)
    return look(config)


def master_tops(unit: Unit, name: str, minion_opts: Dict[str, Any]) -> Any:
    return find(unit, "tops", name + ".top")(opts=minion_opts, grains=minion_opts.get("grains", {}))


def log_in(unit: Unit, name: str, load: Dict[str, Any]) -> Optional[Dict[str, Any]]:
    """Return the user's groups and grants, or None for a wrong password."""

    def ask_module(function_name: str) -> Any:
        function = find(unit, "auth", function_name)
        named, _, takes_keywords = parameters(function)
        given = {key: value for key, value in load.items() if takes_keywords or key in named}
        return function(**given)

    lacking = set(parameters(find(unit, "auth", name + ".auth"))[1]) - set(load)
    if lacking or not ask_module(name + ".auth"):
        return None
    offered = unit.loader("auth")._dict
    grants = None
    if name + ".process_acl" in offered:
        raise NotImplementedError("Natron does not call process_acl, so it would give other grants than Salt")
    if name + ".acl" in offered:
        grants = ask_module(name + ".acl")
    return {"groups": ask_module(name + ".groups") if name + ".groups" in offered else None, "grants": grants}


def store_rows(unit: Unit, returner: str, events: List[Any], jobs: List[Any]) -> None:
    """Give events, and the loads and returns of jobs, to a returner, as Salt's master does."""
    if events:
        find(unit, "returners", returner + ".event_return")(events)
    for is_return, load in jobs:
        if is_return:
            find(unit, "returners", returner + ".returner")(load)
            continue
        find(unit, "returners", returner + ".prep_jid")(False, passed_jid=load["jid"])
        save_load = find(unit, "returners", returner + ".save_load")
        takes_minions = "minions" in parameters(save_load)[0]
        save_load(load["jid"], load, **({"minions": load.get("minions")} if takes_minions else {}))


def copy_cache(unit: Unit, folder: str) -> None:
    old_cache.copy(unit.opts("cache"), folder)


OPS: Dict[str, Function] = {
    function.__name__: function
    for function in (
        apply_filter,
        apply_state,
        beacon,
        copy_cache,
        describe,
        ext_pillar,
        invoke,
        list_filters,
        log_in,
        master_tops,
        own_grains,
        render,
        store_rows,
        template,
    )
}
