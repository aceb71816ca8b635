#!/usr/bin/env python3
"""Accepts a pending key if the inventory lists its id with its fingerprint.

    reactor:
      - salt/auth:
          - script: /srv/reactor/accept-key.py
            retries: 3

The inventory, inventory.json beside the master's configuration, maps ids to the
fingerprints of their keys, as `salt-key -f` prints them. An id alone proves nothing,
since anyone who reaches the master can offer a key under any id.
"""

import hashlib
import json
import os
import sys

event = json.load(sys.stdin)
data = event["data"]
if data.get("act") != "pend":
    sys.exit(0)

with open(os.path.join(os.environ["SALT_CONFIG_DIR"], "inventory.json")) as file:
    inventory = json.load(file)

body = "".join(line + "\n" for line in data["pub"].strip().splitlines()[1:-1])
fingerprint = hashlib.sha256(body.encode()).digest().hex(":")
if inventory.get(data["id"]) == fingerprint:
    # accept_dict takes the id as it is, where key.accept would read it as a glob.
    json.dump(
        [{"client": "wheel", "fun": "key.accept_dict", "kwarg": {"match": {"minions_pre": [data["id"]]}}}], sys.stdout
    )
