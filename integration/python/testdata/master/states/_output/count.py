def output(data, **kwargs):
    return "%d keys" % len(data)
