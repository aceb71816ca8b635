def run():
    return "made by " + context["who"]  # noqa: F821
