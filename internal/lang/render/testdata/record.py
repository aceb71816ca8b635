"""Record real Salt's answer to each template in jinja.jsonl, in place.

Run it with a Python that can import salt. A new case needs only "template".
"""

import json
import logging
import pathlib
import tempfile

import salt.config
import salt.loader
import salt.template

logging.disable()
here = pathlib.Path(__file__).resolve().parent
cases = [json.loads(line) for line in (here / "jinja.jsonl").read_text().splitlines()]
with tempfile.TemporaryDirectory() as root, (here / "jinja.jsonl").open("w") as out:
    base = salt.config.minion_config(None)
    base.update(
        root_dir=root,
        cachedir=root,
        file_client="local",
        file_roots={"base": [str(here / "tree")]},
        grains={"os": "Debian", "roles": ["web", "db"]},
        pillar={},
    )
    for case in cases:
        opts = {**base, **case.get("opts", {})}
        render = salt.loader.render(opts, {})["jinja"]
        case.pop("want", None), case.pop("fails", None)
        try:
            case["want"] = render(
                case["template"], "base", "lib.sub", argline="-s", tmplpath="/srv/lib/sub/init.sls"
            ).read()
        except Exception:
            case["fails"] = True
        print(json.dumps(case, ensure_ascii=False), file=out)
