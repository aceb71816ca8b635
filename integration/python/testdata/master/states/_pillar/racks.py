seen = []


def ext_pillar(minion_id, pillar, prefix):
    seen.append(minion_id)
    __context__.setdefault("seen", []).append(minion_id)
    pillar["made"]["edited"] = True
    del pillar["doomed"]
    rack = prefix + __utils__["racks.name_of"](__salt__["grains.get"]("role"))
    return {"rack": rack, "seen": seen + __context__["seen"], "master_id": __opts__["id"], "big": 2**70 > 1}
