# shellcheck shell=bash
# The hosts of integration/ssh. Without root or apt, those tests skip.
if [ "$(id -u)" = 0 ] && command -v apt-get > /dev/null; then
	apt-get update -qq || true
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		openssh-server openssh-client busybox-static sudo ansible-core ||
		echo "some salt-ssh tests will skip, since their programs could not be installed" >&2
	mkdir -p /run/sshd
fi
