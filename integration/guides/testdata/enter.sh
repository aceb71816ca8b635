#!/bin/sh
# Runs a command line on a host of the lab.
exec nsenter -t "$(cat "$LAB/$1/pid")" -n -m -u env -C /root bash -o pipefail -c "$2"
