a: {{ 1 + 1 }}
b: [x, yes]
