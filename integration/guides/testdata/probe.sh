#!/bin/sh
# Fails unless a lab can be made. It runs in new namespaces, with an empty folder as its argument.
set -e
ip link add lab type bridge
ip link add one type veth peer name other
mount -t tmpfs tmpfs "$1"
mkdir "$1/upper" "$1/work"
mount -t overlay -o "lowerdir=/etc,upperdir=$1/upper,workdir=$1/work" overlay /etc
