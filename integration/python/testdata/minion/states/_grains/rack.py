def rack(grains):
    return {"rack": "r-" + grains["kernel"]}
