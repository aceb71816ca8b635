"""Natron's Python host: it runs an estate's plug-ins with the installed Salt.

Natron starts this file with `python -c`, and sends the other modules as one line of JSON on descriptor 3.
The source suits Python 3.6, which some distributions still run Salt on.
"""

import sys

if __name__ == "__main__" and sys.path[0] == "":
    del sys.path[0]  # before any import: the working folder is no place for modules

import importlib
import json
import linecache
import types
from typing import Dict

CONTROL = 3


def install(name: str, source: str) -> None:
    """Make a module of this package from its source, with lines for tracebacks."""
    path = "<natron>/" + name + ".py"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    module = types.ModuleType("natron_host." + name)
    sys.modules[module.__name__] = module
    setattr(sys.modules["natron_host"], name, module)
    exec(compile(source, path, "exec"), module.__dict__)


def main() -> None:
    with open(CONTROL, "rb", closefd=False) as control:
        sources: Dict[str, str] = json.loads(control.readline().decode())
    sys.modules["natron_host"] = types.ModuleType("natron_host")
    for name in ("link", "estate", "loaders", "old_cache", "calls", "template"):
        install(name, sources[name])
    importlib.import_module("natron_host.template").main(CONTROL)


if __name__ == "__main__":
    main()
