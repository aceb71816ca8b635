# Alert rules for the metrics of metrics_listen. They take the masters' scrape job to be named natron.
groups:
  - name: natron
    rules:
      - alert: NatronDown
        expr: up{job="natron"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: NatronNotReady
        expr: natron_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot serve. Its /readyz says why."}
      - alert: NatronMinionsMissing
        expr: natron_minions_present < 0.9 * max_over_time(natron_minions_present[1h])
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over a tenth of the minions have gone within the hour. salt-run manage.down lists them."}
      # Every master of a site, and of the levels above it, gives the same counts.
      - alert: NatronHighstateFailed
        expr: max by (site) (natron_highstate_minions{state="failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} minions of the site {{ $labels.site }} failed their last highstate. See natron report failures."}
      - alert: NatronDrift
        expr: max by (site) (natron_highstate_minions{state="drift"}) > 0
        for: 1h
        labels: {severity: info}
        annotations: {summary: "{{ $value }} minions of the site {{ $labels.site }} have pending changes. See natron report failures --drift."}
      - alert: NatronHighstateStale
        expr: max by (site) (natron_highstate_stale_minions) > 0
        for: 1h
        labels: {severity: info}
        annotations: {summary: "{{ $value }} minions of the site {{ $labels.site }} have had no highstate lately. See natron report fleet --state stale."}
      - alert: NatronStoreDamaged
        expr: natron_store_damaged > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has set a damaged stream aside. Check its disk, and see natron status."}
      - alert: NatronDiskLow
        expr: natron_store_disk_free_bytes < 512 * 1024 * 1024 or predict_linear(natron_store_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The disk of cachedir on {{ $labels.instance }} is filling up. A master with a full one sends no job."}
      - alert: NatronHistoryCutShort
        expr: natron_store_bytes{stream="EVENTS"} > ignoring(stream) 0.95 * natron_store_limit_bytes
        for: 30m
        labels: {severity: info}
        annotations: {summary: "Jobs leave {{ $labels.instance }} before keep_jobs_seconds. Raise bus.max_size."}
      - alert: NatronPeerMissing
        expr: natron_peers < natron_peers_expected
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot reach all of bus.peers."}
      - alert: NatronPeerLag
        expr: min_over_time(natron_peer_lag_records[5m]) > 1000
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} stays behind {{ $labels.peer }}."}
      - alert: NatronClockSkew
        expr: natron_peer_clock_skew_seconds != 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The clocks of {{ $labels.instance }} and {{ $labels.peer }} differ. Run NTP on both."}
      - alert: NatronSiteDown
        expr: natron_site_up == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The site {{ $labels.site }} cannot be reached. natron status says why."}
      - alert: NatronSiteBacklog
        expr: min_over_time(natron_site_backlog_records[15m]) > 1000
        labels: {severity: warning}
        annotations: {summary: "The records of the site {{ $labels.site }} come up more slowly than they are made."}
      - alert: NatronConsumerBehind
        expr: natron_consumer_backlog_seconds > 300 or natron_consumer_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.consumer }} is behind, or cannot write. See salt-run reactor.status."}
      - alert: NatronPillarFailing
        expr: increase(natron_pillar_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Minions of {{ $labels.instance }} get errors in place of their pillar. The log has them."}
      - alert: NatronPillarSlow
        expr: histogram_quantile(0.95, rate(natron_request_seconds_bucket{request="pillar"}[10m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One pillar in twenty takes over 10 s on {{ $labels.instance }}."}
      - alert: NatronKeyDenied
        expr: increase(natron_sign_ins_total{outcome="denied"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A host offers another key for an id that is taken. See salt-key -l denied."}
      - alert: NatronDropping
        expr: increase(natron_dropped_total{what!~"connection|live_event"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has given something up. Look for dropped={{ $labels.what }} in its log."}
      - alert: NatronRefusing
        expr: rate(natron_refused_total[15m]) > 0.05
        for: 15m
        labels: {severity: info}
        annotations: {summary: "{{ $labels.instance }} keeps turning something away. Look for refused={{ $labels.what }} in its log."}
      - alert: NatronFilesRunningOut
        expr: process_open_fds{job="natron"} > 0.8 * process_max_fds{job="natron"}
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is near its limit on open files. Raise LimitNOFILE."}
