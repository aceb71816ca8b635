greeting: Hello, {{ grains.id }}
