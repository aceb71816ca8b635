def top(opts, grains):
    return {"base": ["for_" + grains["role"] + "_" + opts["id"]]}
