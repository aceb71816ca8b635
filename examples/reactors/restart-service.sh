#!/bin/sh
# Restarts each service that a minion's service beacon reports as stopped. Needs jq.
#
#   reactor:
#     - 'salt/beacon/*/service/*':
#         - script: /srv/reactor/restart-service.sh
#           concurrency: 1
#
# The target is the proved sender, as a list of one, so an event can name no other minion and no glob.
set -eu

jq -c '
  .sender as $minion
  | .data
  | .service_name as $name
  | select($minion != "" and .[$name].running == false)
  | [{client: "local", tgt: [$minion], tgt_type: "list", fun: "service.restart", kwarg: {name: $name}}]
'
