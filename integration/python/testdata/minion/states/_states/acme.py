def present(name):
    __context__["count"] = __context__.get("count", 0) + 1
    if __opts__["test"]:
        return {"name": name, "result": None, "changes": {}, "comment": "would count"}
    comment = "count %d after %d of %d" % (__context__["count"], len(__running__), len(__lowstate__))
    return {"name": name, "result": True, "changes": {}, "comment": comment}


def copied(name):
    return __states__["file.managed"](name, source="salt://motd.j2", template="jinja")


def mod_watch(name, sfun=None, **kwargs):
    return {"name": name, "result": True, "changes": {"restarted": sfun}, "comment": "watched"}
