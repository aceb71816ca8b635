def greet(name, **kwargs):
    """Greet somebody."""
    return "%s, %s of %s, in %s" % (__pillar__["greeting"], name, __grains__["rack"], kwargs.get("__pub_fun"))


def fetch():
    __salt__["event.send"]("test/fetched")
    return __salt__["cp.get_file_str"]("salt://motd") + __salt__["pillar.get"]("greeting")
