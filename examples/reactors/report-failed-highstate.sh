#!/bin/sh
# Reports each failed state of a state run, as one line of $REPORT_FILE. Needs jq.
#
#   reactor:
#     - 'salt/job/*/ret/*':
#         - /srv/reactor/report-failed-highstate.sh
#
# The event stays in jq from start to end, so nothing that a minion wrote is read by the shell.
set -eu

jq -r '
  .data
  | select((.fun | IN("state.apply", "state.highstate", "state.sls")) and .retcode != 0)
  | [._stamp, .id, .jid] + (
      if (.return | type) == "object"
      then .return[] | select(.result == false) | [.__id__, .comment]
      else ["(did not compile)", .return]
      end)
  | map(tostring)
  | @tsv
' >>"${REPORT_FILE:-/var/log/salt/failed-states.tsv}"
