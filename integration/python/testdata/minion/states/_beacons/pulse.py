def validate(config):
    return True, "ok"


def beacon(config):
    __context__["beats"] = __context__.get("beats", 0) + 1
    return [{"tag": "%s%d" % (config[0]["word"], __context__["beats"])}]
