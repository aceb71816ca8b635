base: {'*': [mixed, made]}
