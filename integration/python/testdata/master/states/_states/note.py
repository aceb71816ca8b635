def written(name, text):
    with open(name, "w") as file:
        file.write(text)
    return {"name": name, "result": True, "changes": {"text": text}, "comment": "in " + __env__}
