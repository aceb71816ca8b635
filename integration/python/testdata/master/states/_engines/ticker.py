import salt.utils.event


def start(tag):
    events = salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"], listen=True)
    while True:
        event = events.get_event(wait=1, tag="test/", full=True)
        if event and event["tag"] == "test/crash":
            raise RuntimeError("asked to")
        if event and event["tag"] == "test/tick":
            __runners__["event.send"](tag)
