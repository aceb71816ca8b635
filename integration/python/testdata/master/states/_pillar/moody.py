import os
import sys


def ext_pillar(minion_id, pillar):
    print("the password is hunter2")
    mood = __grains__.get("mood")
    if mood == "raises":
        raise RuntimeError("the password is hunter2")
    if mood == "exits":
        sys.exit(3)
    if mood == "dies":
        os._exit(0)
    if mood == "grows":
        held = []
        while True:
            held.append(b"x" * (1 << 20))
    if mood == "object":
        return {"x": object()}
    return {"mood": "fine"}
