"""Reads what salt-master has cached of its minions with another driver than localfs, such as redis."""

import inspect
import os
from typing import Any, Dict, Iterator, Tuple

import salt.cache
import salt.payload

# The time of an entry whose driver keeps none. Anything that Natron has learnt itself is newer.
LONG_AGO = 1


def entries(opts: Dict[str, Any]) -> Iterator[Tuple[Any, str, str]]:
    """Yield the cache, bank and key of each entry, in the layouts of all releases."""
    list_keys = inspect.unwrap(salt.cache.Cache.list)  # Salt's own, which estate.py has replaced
    cache = salt.cache.Cache(opts)
    pillar_cache = salt.cache.Cache(dict(opts, cache=opts.get("pillar.cache_driver") or opts["cache"]))
    for minion in os.listdir(os.path.join(opts["pki_dir"], "minions")):  # not every driver lists a bank's banks
        yield cache, "minions/" + minion, "data"
        yield cache, "minions/" + minion, "mine"
    for holder, bank in ((cache, "grains"), (cache, "mine"), (pillar_cache, "pillar")):
        for key in list_keys(holder, bank):
            yield holder, bank, key


def copy(opts: Dict[str, Any], folder: str) -> None:
    """Write the entries to a folder, as localfs would have."""
    fetch = inspect.unwrap(salt.cache.Cache.fetch)
    for cache, bank, key in entries(opts):
        path = os.path.normpath(os.path.join(folder, bank, key + ".p"))
        data = fetch(cache, bank, key)
        if not data or not path.startswith(os.path.join(folder, "")):
            continue
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(salt.payload.dumps(data))
        written = cache.updated(bank, key) if cache.driver + ".updated" in cache.modules else None
        os.utime(path, (written or LONG_AGO, written or LONG_AGO))
