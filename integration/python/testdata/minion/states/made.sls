#!py
def run():
    return {"from_py": {"test.nop": [{"name": __salt__["acme.greet"]("py")}]}}
