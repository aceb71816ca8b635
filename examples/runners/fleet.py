#!/usr/bin/env python3
"""A runner. In a folder of runner_dirs it serves `salt-run fleet.count [grain]`."""

import collections
import json
import subprocess
import sys

request = json.load(sys.stdin)
if request["function"] != "count":
    json.dump({"error": f"'fleet.{request['function']}' is not available."}, sys.stdout)
    sys.exit(0)

grain = request["kwargs"].get("grain", (request["args"] or ["os"])[0])
# SALT_CONFIG_DIR is set, so salt-run finds this master.
cached = json.loads(subprocess.check_output(["salt-run", "cache.grains", "*", "--out=json"]))
json.dump({"return": collections.Counter(str(grains.get(grain)) for grains in cached.values())}, sys.stdout)
