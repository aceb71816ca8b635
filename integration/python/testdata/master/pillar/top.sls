base: {'*': [port, made, listed]}
