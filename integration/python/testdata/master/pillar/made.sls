#!py
def run():
    return {"made": {"id": __opts__["id"], "sls": __sls__, "port": __salt__["ports.of"]("web")}}
