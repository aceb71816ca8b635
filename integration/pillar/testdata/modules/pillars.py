"""A runner that compiles pillars as a master's worker does for each request."""
import json
import time

import salt.pillar


def compile_all(requests, out):
    """Compile for each set of grains in the file requests; write the pillars and the CPU seconds."""
    with open(requests) as source:
        fleet = json.load(source)

    def one(grains):
        return salt.pillar.get_pillar(__opts__, grains, grains["id"], "base").compile_pillar()

    one(fleet[0])  # loads Salt's modules
    start = time.process_time()
    pillars = [one(grains) for grains in fleet]
    seconds = time.process_time() - start
    with open(out, "w") as target:
        json.dump({"seconds": seconds, "pillars": pillars}, target)
