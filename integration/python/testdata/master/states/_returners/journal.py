import json
import os


def _write(line):
    if os.path.exists(__opts__["journal"] + ".down"):
        raise ConnectionError("the journal is down")
    with open(__opts__["journal"], "a") as file:
        file.write(line + "\n")


def event_return(events):
    for event in events:
        if event["tag"] == "test/poison":
            raise ValueError("poison")
        _write("event " + event["tag"])


def prep_jid(nocache=False, passed_jid=None):
    return passed_jid


def save_load(jid, load, minions=None):
    _write("job %s %s" % (load["fun"], minions))


def returner(ret):
    _write("return %s %s" % (ret["id"], json.dumps(ret["return"])))
