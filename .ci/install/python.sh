# shellcheck shell=bash
# The library that the Python host's protocol needs, for internal/lang/pyhost. Without root or apt, those tests skip.
if [ "$(id -u)" = 0 ] && command -v apt-get > /dev/null && ! /usr/bin/python3 -c 'import msgpack' 2> /dev/null; then
	apt-get update -qq || true
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends python3-msgpack ||
		echo "the tests of the Python host will skip, since python3-msgpack could not be installed" >&2
fi
