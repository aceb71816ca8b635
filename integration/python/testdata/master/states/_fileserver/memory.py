FILES = {"memo.txt": b"from memory"}


def envs():
    return ["base"]


def find_file(path, saltenv="base"):
    return {"path": path, "rel": path} if path in FILES else {"path": "", "rel": ""}


def serve_file(load, fnd):
    return {"data": FILES[fnd["rel"]][load["loc"] :], "dest": fnd["rel"]}


def file_list(load):
    return list(FILES)
