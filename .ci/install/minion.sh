# shellcheck shell=bash
# Programs that the states in integration/conformance drive. Without root or apt, those cases skip.
if [ "$(id -u)" = 0 ] && command -v apt-get > /dev/null; then
	apt-get update -qq || true
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		cron debconf-utils procps tzdata python3-venv gnupg git openssh-client dnf rpm createrepo-c zypper \
		iproute2 iputils-ping net-tools acl iptables locales e2fsprogs patch openssl ||
		echo "some state tests will skip, since their programs could not be installed" >&2
	# The cases start these servers themselves, in a sandbox. policy-rc.d keeps the packages from starting them here.
	own_policy=
	if [ ! -e /usr/sbin/policy-rc.d ]; then
		printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d && own_policy=yes
	fi
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends postgresql mariadb-server apache2 apache2-utils ||
		echo "the tests of database and Apache states will skip, since their servers could not be installed" >&2
	[ -z "$own_policy" ] || rm /usr/sbin/policy-rc.d
fi
