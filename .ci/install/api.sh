# Debian's pepper and slapd, for integration/api. slapd is only unpacked, since installing it adds a user and a service.
slapd_dir="${XDG_CACHE_HOME:-$HOME/.cache}/natron-ci/slapd"
if ! command -v salt-pepper >/dev/null || ! [ -x "$slapd_dir/usr/sbin/slapd" ]; then
	apt-get update -qq
	slapd_libraries=$(apt-cache depends slapd | awk '$1 == "Depends:" && $2 ~ /^lib/ && $2 !~ /perl/ { print $2 }')
	# shellcheck disable=SC2086
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends salt-pepper libpam-modules $slapd_libraries
	mkdir -p "$slapd_dir"
	(cd "$slapd_dir" && rm -f slapd_*.deb && apt-get download -qq slapd && dpkg -x slapd_*.deb .)
fi
PATH="$PATH:$slapd_dir/usr/sbin"
