"""A cache driver that holds one minion, as salt-master would have left it."""

HELD = {
    ("minions/web1", "data"): {"grains": {"id": "web1", "role": "web"}, "pillar": {"role": "web"}},
    ("minions/web1", "mine"): {"test.echo": "mined"},
}
__func_alias__ = {"list_": "list"}


def fetch(bank, key):
    return HELD.get((bank, key), {})


def list_(bank):
    return []
