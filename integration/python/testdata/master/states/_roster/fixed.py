def targets(tgt, tgt_type="glob"):
    return {"from-python": {"host": "127.0.0.1"}}
