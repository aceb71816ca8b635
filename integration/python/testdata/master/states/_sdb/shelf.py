def get(key, profile):
    return profile["prefix"] + key
