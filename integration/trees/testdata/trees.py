"""An execution module that records how Salt renders one public tree."""

import copy
import json
import pathlib

import salt.loader
import salt.loader.lazy
import salt.pillar
import salt.template
import salt.utils.templates

SYSTEMS = [
    {"os": "Debian", "os_family": "Debian", "oscodename": "bookworm", "osrelease": "12", "osfinger": "Debian-12"},
    {"os": "Ubuntu", "os_family": "Debian", "oscodename": "jammy", "osrelease": "22.04", "osfinger": "Ubuntu-22.04"},
    {"os": "Rocky", "os_family": "RedHat", "oscodename": "Blue Onyx", "osrelease": "9.3", "osfinger": "Rocky Linux-9"},
]


def _attempt(work):
    try:
        result = work()
        return {
            "want": json.loads(json.dumps(result.read() if hasattr(result, "read") else result, default=bytes.decode))
        }
    except Exception as error:
        return {"failure": str(error)[:300]}


def _close_attribute_access():
    """A loader's whitelist stops salt['cmd.run'], but not salt.cmd.run. Make it stop both."""
    by_attribute = salt.loader.lazy.LazyLoader.__getattr__

    def checked(loader, name):
        whitelist = vars(loader).get("whitelist")
        if whitelist and name not in whitelist:
            raise AttributeError(name)
        return by_attribute(loader, name)

    salt.loader.lazy.LazyLoader.__getattr__ = checked


def _file_templates(data):
    """Yield the path and variables of each Jinja source that rendered states name."""
    for state in data.values() if isinstance(data, dict) else ():
        for items in state.values() if isinstance(state, dict) else ():
            if not isinstance(items, list):
                continue
            args = {key: value for item in items if isinstance(item, dict) for key, value in item.items()}
            sources = args.get("source") if isinstance(args.get("source"), list) else [args.get("source")]
            for source in sources if args.get("template") == "jinja" else ():
                if str(source).startswith("salt://"):
                    yield source[7:], {"source": source, **(args.get("defaults") or {}), **(args.get("context") or {})}


def record(states, pillars, ids, modules, out):
    """Write one JSON line for each minion: its inputs, its pillar, and what each template gives."""
    _close_attribute_access()
    root = pathlib.Path(states)
    with open(out, "w") as lines:
        for number, minion in enumerate(ids):
            grains = {**__grains__, **SYSTEMS[number % len(SYSTEMS)], "id": minion}
            grains["osmajorrelease"] = int(grains["osrelease"].split(".")[0])
            opts = {
                **__opts__,
                "id": minion,
                "grains": grains,
                "pillar": {},
                "file_roots": {"base": [states]},
                "pillar_roots": {"base": pillars},
            }
            inputs = json.loads(json.dumps(opts, default=repr))
            functions = salt.loader.minion_mods(opts, utils=salt.loader.utils(opts), whitelist=modules)
            pillar = salt.pillar.Pillar(opts, grains, minion, "base", functions=functions).compile_pillar()
            live = opts["pillar"] = {}
            functions = salt.loader.minion_mods(opts, utils=salt.loader.utils(opts), whitelist=modules, pillar=live)
            renderers = salt.loader.render(opts, functions, pillar=live)

            def fresh(work):
                for seen in (live, functions.pack["__pillar__"], renderers._dict.pack["__pillar__"]):
                    seen.clear()
                    seen.update(copy.deepcopy(pillar))
                return _attempt(work)

            def template(path, variables):
                done = salt.utils.templates.JINJA(
                    str(root / path),
                    to_str=True,
                    context=copy.deepcopy(variables),
                    salt=functions,
                    grains=grains,
                    pillar=live,
                    opts=opts,
                    saltenv="base",
                )
                if not done["result"]:
                    raise ValueError(done["data"])
                return done["data"]

            for probe in ("salt.cmd", "salt['cmd.run']"):
                if renderers["jinja"]("{{ %s is defined }}" % probe, argline="-s").read() != "False":
                    raise RuntimeError(f"templates can reach {probe}")
            jobs = []
            for file in sorted(root.rglob("*.sls")):
                path = str(file.relative_to(root))
                if file.read_text().startswith("#!py"):
                    continue
                sls = path[:-4].removesuffix("/init").replace("/", ".")
                for chain in ("jinja", "jinja|yaml"):
                    answer = fresh(
                        lambda: salt.template.compile_template(str(file), renderers, chain, [], [], "base", sls)
                    )
                    jobs.append({"path": path, "sls": sls, "chain": chain, **answer})
                for path, variables in _file_templates(answer.get("want")):
                    if (root / path).is_file():
                        jobs.append({"path": path, "vars": variables, **fresh(lambda: template(path, variables))})
            print(json.dumps({"opts": inputs, "pillar": pillar, "jobs": jobs}, default=bytes.decode), file=lines)
    return True
