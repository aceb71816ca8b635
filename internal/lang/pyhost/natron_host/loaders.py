"""One unit of work's view of the estate, and its loaders. Each is built anew, at its first use."""

import contextlib
import functools
import importlib
import os
from typing import Any, Callable, Dict, FrozenSet

import salt.config
import salt.loader
import salt.loader.lazy
import salt.utils.entrypoints
import salt.version

from natron_host import estate

RELEASE: int = salt.version.__version_info__[0]
# In a pillar's compilation only its renderers get all of these. Modules get none, and sources all but the id.
MINIONS_OPTIONS = ("id", "minion_id", "saltenv", "pillarenv")
SETTLED_PATHS = ("cachedir", "extension_modules", "pki_dir", "sock_dir")

# The options of the master or minion, with Salt's defaults.
base_opts: Dict[str, Any] = {}


def prepare(given: Dict[str, Any]) -> None:
    """Do in the template whatever is the same for all units."""
    options = {name: value for name, value in given.items() if value is not None}
    if given["__role"] == "master":
        base_opts.update(salt.config.apply_master_config(options))
    else:
        base_opts.update(salt.config.apply_minion_config(options, cache_minion_id=False, minion_id=given.get("id")))
        master = base_opts["master"][0] if isinstance(base_opts["master"], list) else base_opts["master"]
        base_opts.setdefault("master_uri", f"tcp://{master}:{base_opts['master_port']}")
    # Salt has put root_dir in front of those that lie outside it, as the doctor's copies do.
    base_opts.update({name: options[name] for name in SETTLED_PATHS if name in options})
    if given["__role"] == "master":
        with contextlib.suppress(OSError):  # a command's user may lack the right, and runs no runner
            os.makedirs(os.path.join(base_opts["cachedir"], "proc"), exist_ok=True)  # Salt's RunnerClient needs it
    with contextlib.suppress(ImportError):  # Natron masks the pillar in what a job returns, and nowhere else
        importlib.import_module("salt.utils.secret").mask_pillar.set(False)
    salt.utils.entrypoints.iter_entry_points = functools.lru_cache(None)(salt.utils.entrypoints.iter_entry_points)
    for extension in salt.utils.entrypoints.iter_entry_points("salt.loader"):
        with contextlib.suppress(Exception):  # each loader meets the fault again, and logs it
            extension.load()
    remember_file_mappings()
    Unit().loader("pillar")  # which loads no plug-in, and leaves the largest mappings for every child
    estate.attach(base_opts)


def names_in(folder: str) -> FrozenSet[str]:
    try:
        return frozenset(os.listdir(folder)) - {"__pycache__"}
    except OSError:  # most are not there
        return frozenset()


def remember_file_mappings() -> None:
    """Let a loader reuse the map from names to files while its folders hold the same names.

    Making those maps is otherwise the largest part of building a loader.
    """
    known: Dict[Any, Dict[str, Any]] = {}

    @estate.replace(salt.loader.lazy.LazyLoader, "_refresh_file_mapping")
    def refresh(original: Callable[[Any], None], loader: Any) -> None:
        key = (
            tuple((folder, names_in(folder)) for folder in loader.module_dirs),
            frozenset(loader.disabled),
            tuple(loader.static_modules),
            tuple(str(loader.opts.get(name)) for name in ("cython_enable", "enable_zip_modules", "optimization_order")),
        )
        if key not in known:
            original(loader)
            known[key] = {name: getattr(loader, name) for name in ("file_mapping", "suffix_map", "suffix_order")}
        for name, made in known[key].items():
            setattr(loader, name, made.copy())


class Unit:
    def __init__(self) -> None:
        self.changed_opts: Dict[str, Any] = {}
        self.grains: Dict[str, Any] = {}
        self.pillar: Dict[str, Any] = {}
        self.context: Dict[str, Any] = {}
        self.loaders: Dict[str, Any] = {}
        self.initialized_states: Dict[str, bool] = {}

    def see(self, view: Dict[str, Any]) -> None:
        """Take the parts of the view that have changed since the last call."""
        if "pillar" in view:
            self.pillar.clear()
            self.pillar.update(view["pillar"])
        if "opts" in view or "grains" in view:  # a loader keeps copies of those
            self.changed_opts = view.get("opts", self.changed_opts)
            self.grains = view.get("grains", self.grains)
            self.loaders = {}
        if self.is_compiling_pillar():
            estate.leave_runners_unrecorded()

    def is_compiling_pillar(self) -> bool:
        return "minion_id" in self.changed_opts

    def opts(self, kind: str) -> Dict[str, Any]:
        """Return the __opts__ of a kind of plug-in."""
        opts = dict(base_opts, **self.changed_opts)
        if self.grains:
            opts["grains"] = self.grains
        if self.is_compiling_pillar() and kind != "renderers":
            for name in ("id",) if kind == "pillar" else MINIONS_OPTIONS:
                opts.pop(name, None)
                if name in base_opts:
                    opts[name] = base_opts[name]
        return opts

    def loader(self, kind: str) -> Any:
        """Return a loader whose keys are all of the form module.function."""
        if kind not in self.loaders:
            loader = BUILDERS[kind](self, self.opts(kind))
            if isinstance(loader, salt.loader.lazy.FilterDictWrapper):
                loader = loader._dict
            # Only now, since a loader copies its options, and a pillar may be large.
            loader.pack["__pillar__"] = self.pillar
            if self.pillar or base_opts["__role"] != "master":
                loader.opts["pillar"] = self.pillar
            self.loaders[kind] = loader
        return self.loaders[kind]


load = salt.loader
BUILDERS: Dict[str, Callable[[Unit, Dict[str, Any]], Any]] = {
    "auth": lambda _, opts: load.auth(opts),
    "beacons": lambda unit, opts: load.beacons(opts, unit.loader("modules"), context=unit.context),
    "engines": lambda unit, opts: load.engines(
        opts, unit.loader("modules"), unit.loader("runners"), unit.loader("utils")
    ),
    "fileserver": lambda _, opts: load.fileserver(opts, None),
    "grains": lambda unit, opts: load.grain_funcs(opts, context=unit.context),
    "modules": lambda unit, opts: load.minion_mods(opts, context=unit.context, utils=unit.loader("utils")),
    "output": lambda _, opts: load.outputters(opts),
    "pillar": lambda unit, opts: load.pillars(opts, unit.loader("modules"), context=unit.context),
    "queues": lambda _, opts: load.queues(opts),
    "renderers": lambda unit, opts: load.render(opts, unit.loader("modules"), context=unit.context),
    "returners": lambda unit, opts: load.returners(opts, unit.loader("modules"), context=unit.context),
    "roster": lambda unit, opts: load.roster(opts, runner=unit.loader("runners"), utils=unit.loader("utils")),
    "runners": lambda unit, opts: load.runner(opts, utils=unit.loader("utils"), context=unit.context),
    "sdb": lambda unit, opts: load.sdb(opts, utils=unit.loader("utils")),
    "states": lambda unit, opts: load.states(
        opts, unit.loader("modules"), unit.loader("utils"), load.serializers(opts), context=unit.context
    ),
    "tops": lambda _, opts: load.tops(opts),
    "utils": lambda unit, opts: load.utils(opts, context=unit.context),
    "wheel": lambda unit, opts: load.wheels(opts, context=unit.context),
}
