def auth(username, password):
    return password == __opts__["external_auth"]["badge"]["^word"]


def groups(username, **kwargs):
    return ["staff"]
