#!/usr/bin/env python3
"""A program, which the host must not import."""

import json
import os
import sys

with open(os.path.join(os.path.dirname(__file__), "runs"), "a") as runs:
    runs.write("x")
json.dump({"return": "program " + json.load(sys.stdin)["function"]}, sys.stdout)
