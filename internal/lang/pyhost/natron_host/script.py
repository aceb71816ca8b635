"""Runs a script that imports Salt on a master's host, so that it sees what plug-ins do: `python FOLDER SCRIPT`."""

import os
import runpy
import sys

import salt.config

from natron_host import estate, link


def main(socket_path: str) -> None:
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.executable} {sys.argv[0]} SCRIPT [ARGUMENT ...]")
    link.socket_path = socket_path
    try:
        config_file, extension_modules = link.ask("config.places")
    except ConnectionError as error:
        sys.exit(f"{error}; start it, and run this as its user")
    opts = salt.config.master_config(config_file)
    opts["extension_modules"] = extension_modules
    opts["utils_dirs"].append(os.path.join(extension_modules, "utils"))
    estate.attach(opts)
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
