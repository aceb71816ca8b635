#!/bin/sh
# One host of a lab. It sees this machine's programs, and whatever it writes stays in memory.
set -e
own=$LAB/$1
trap 'echo >"$own/ready"' EXIT
hostname "$1"
for dir in etc usr var srv; do
	mkdir "$own/$dir" "$own/$dir.work"
	mount -t overlay -o "lowerdir=/$dir,upperdir=$own/$dir,workdir=$own/$dir.work" overlay "/$dir"
done
mount -t tmpfs tmpfs /run
mount -t tmpfs -o mode=700 tmpfs /root
rm -rf /etc/salt /var/cache/salt /var/log/salt /srv/salt /srv/pillar
cp "$LAB/hosts" /etc/hosts
echo "$1" >/etc/hostname
cp -r "$LAB/scripts/bin" /run/bin
echo >"$own/ready"
exec sleep infinity
