"""Stands in for natron_host/calls.py, so that the template, its children and the link are tested with no Salt."""

import datetime
import logging
import os
import subprocess
import sys
import time

from natron_host import link

remembered = []


class Unit:
    def __init__(self):
        self.view = {}
        self.last_sent = []

    def see(self, view):
        self.view.update(view)
        self.last_sent = sorted(view)


def prepare(opts):
    if opts.get("broken"):
        raise ImportError("No module named 'salt'")
    return "stand-in"


def new_unit():
    return Unit()


def remember(_unit, item):
    remembered.append(item)
    return remembered


def hang(_unit):
    link.ask("started", os.getpid(), subprocess.Popen(["sleep", "600"]).pid)
    time.sleep(600)


def grow(_unit):
    remembered.append(b"x" * (200 << 20))
    time.sleep(600)


def talk(_unit):
    print("printed")
    os.write(1, b"written\n")
    logging.getLogger("plug").error("logged")
    return "answer"


def fail(_unit):
    raise ValueError("no luck")


class Secret:
    def __repr__(self):
        return "hunter2"


def describe(_unit, kind, module, own_dirs):
    """The operator has acme.own and test.ping. Salt has test.echo and test.extra."""
    is_own = {"acme.own": True, "test.ping": True, "test.echo": False, "test.extra": False}
    functions = [[name, "", own, [], [], False] for name, own in is_own.items() if name.startswith(module + ".")]
    return {"modules": {module: [functions, ""]}, "complete": False}


OPS = {
    "ask": lambda _, question: link.ask(question),
    "describe": describe,
    "die": lambda _: os._exit(3),
    "echo": lambda _, item: item,
    "exit": lambda _: sys.exit(2),
    "fail": fail,
    "grow": grow,
    "hang": hang,
    "kinds": lambda _: [{1}, iter([2]), {"a": 3}.values(), datetime.date(2020, 1, 2), {(4, 5): 6}],
    "pids": lambda _: [os.getpid(), os.getppid()],
    "remember": remember,
    "secret": lambda _: Secret(),
    "talk": talk,
    "view": lambda unit: [unit.last_sent, unit.view["grains"]],
}
