def render(data, saltenv="base", sls="", argline="", **kwargs):
    return {argline: data.read().split("\n")[1:-1]}
