#!/bin/sh
# The first process of a lab: it makes the hosts that its arguments name, prints a line, and ends when its input does.
set -e
scripts=$(dirname "$0")
mount -t tmpfs tmpfs "$LAB"
cp -r "$scripts" "$LAB/scripts"
[ -z "$LAB_NATS" ] || cp "$LAB_NATS" "$LAB/scripts/bin/nats"
ip link add lab type bridge
ip link set lab up
echo "127.0.0.1 localhost" >"$LAB/hosts"
n=10
for host; do
	n=$((n + 1))
	echo "10.0.0.$n $host" >>"$LAB/hosts"
done
for host; do
	mkdir "$LAB/$host"
	mkfifo "$LAB/$host/ready"
	unshare --net --mount --uts "$LAB/scripts/host.sh" "$host" &
	read -r _ <"$LAB/$host/ready"
	echo $! >"$LAB/$host/pid"
	ip link add "$host" type veth peer name eth0 netns $!
	ip link set "$host" master lab up
	address=$(awk -v host="$host" '$2 == host { print $1 }' "$LAB/hosts")
	nsenter -t $! -n sh -c "ip link set lo up && ip addr add $address/24 dev eth0 && ip link set eth0 up"
done
echo ready
read -r _ || true
