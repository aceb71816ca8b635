base: {'*': [role]}
