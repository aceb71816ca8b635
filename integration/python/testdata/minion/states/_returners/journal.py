def returner(ret):
    with open(__opts__["root_dir"] + "/journal", "a") as file:
        file.write("%s %s %s\n" % (ret["id"], ret["fun"], ret["return"]))
