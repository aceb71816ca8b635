__virtualname__ = "ports"


def __virtual__():
    return __virtualname__


def of(role):
    return {"web": 8080}.get(role, 0)


def fill(table):
    table["filled"] = (1, 2)


def each():
    yield __grains__["role"]
