import salt.utils.decorators.jinja


def name_of(role):
    return "r-" + role


@salt.utils.decorators.jinja.jinja_filter("shout")
def shout(text, marks=1):
    return text.upper() + "!" * marks
