# shellcheck shell=bash
# The databases and NATS clients of integration/reactors. The tests of whatever cannot be installed skip.
reactors_tools="${XDG_CACHE_HOME:-$HOME/.cache}/natron-ci"
mkdir -p "$reactors_tools/bin"
export PATH="$PATH:$reactors_tools/bin"

if [ "$(id -u)" = 0 ] && command -v apt-get > /dev/null; then
	wanted=()
	compgen -G '/usr/lib/postgresql/*/bin/initdb' > /dev/null || wanted+=(postgresql)
	command -v jq > /dev/null || wanted+=(jq)
	if [ ${#wanted[@]} -gt 0 ]; then
		apt-get update -qq || true
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${wanted[@]}" ||
			echo "some tests will skip, since ${wanted[*]} could not be installed" >&2
	fi
fi

if ! command -v mongod > /dev/null; then
	micromamba create -y -q -p "$reactors_tools/mongodb" -c conda-forge mongodb &&
		ln -sf "$reactors_tools/mongodb/bin/mongod" "$reactors_tools/bin/" ||
		echo "the MongoDB tests will skip, since micromamba could not install it" >&2
fi

cp examples/readers/package.json "$reactors_tools/"
if npm install --prefix "$reactors_tools" --silent --no-audit --no-fund --no-package-lock --ignore-scripts; then
	export NATS_NODE_MODULES="$reactors_tools/node_modules"
else
	echo "the test of the Node.js reader will skip, since npm could not install its NATS client" >&2
fi
