# shellcheck shell=bash
# Programs that the states in integration/conformance drive. Without root or apt, those cases skip.
if [ "$(id -u)" = 0 ] && command -v apt-get > /dev/null; then
	apt-get update -qq || true
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		cron debconf-utils procps tzdata python3-venv gnupg git openssh-client dnf rpm createrepo-c zypper \
		iproute2 iputils-ping net-tools acl iptables locales e2fsprogs patch ||
		echo "some state tests will skip, since their programs could not be installed" >&2
fi
