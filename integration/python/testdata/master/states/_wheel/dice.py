def roll():
    return 4
