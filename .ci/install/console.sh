# shellcheck shell=bash
# The browser that drives the console in integration/api. Without root or apt, those tests skip.
if ! command -v chromium > /dev/null && [ "$(id -u)" = 0 ] && command -v apt-get > /dev/null; then
	apt-get update -qq || true
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-liberation ||
		echo "the console's browser tests will skip, since chromium could not be installed" >&2
fi
