import salt.client
import salt.config
import salt.fileclient
import salt.runner
import salt.utils.master
import salt.utils.minions


def look():
    opts = salt.config.master_config(__opts__["conf_file"])
    checker = salt.utils.minions.CkMinions(opts)
    util = salt.utils.master.MasterPillarUtil("web1", "glob", use_cached_pillar=True, pillar_fallback=False, opts=opts)
    with salt.fileclient.get_file_client(opts) as files, open(files.cache_file("salt://motd")) as motd:
        served = motd.read()
    return {
        "by_grain": checker.check_minions("role:web", "grain", greedy=False)["minions"],
        "by_pillar": checker.check_minions("port:8080", "pillar", greedy=False)["minions"],
        "present": sorted(checker.connected_ids()),
        "pillar": util.get_minion_pillar()["web1"]["rack"],
        "grain": salt.utils.minions.get_minion_data("web1", opts)[1]["role"],
        "mine": __salt__["mine.get"]("web1", "test.ping"),
        "client": salt.runner.RunnerClient(opts).cmd("manage.present", print_event=False),
        "served": served,
    }


def ping():
    with salt.client.get_local_client(__opts__["conf_file"]) as client:
        return client.cmd("web1", "test.echo", ["hello"])


def returns_of(jid):
    import salt.minion

    return salt.minion.MasterMinion(__opts__).returners["local_cache.get_jid"](str(jid))["web1"]["return"]


def talk(word):
    """Say a word."""
    print("said", word)
    __context__["retcode"] = 3
    return len(__jid__)


def fail():
    raise ValueError("no luck")
