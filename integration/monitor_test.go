package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/sys/monitor"
)

// fetch returns nil if a GET has this status and holds all the parts.
func fetch(address, path string, status int, parts ...string) error {
	response, err := http.Get("http://" + address + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		return fmt.Errorf("%s: status %d, want %d: %s: %w", path, response.StatusCode, status, body, err)
	}
	return harness.Holds(string(body), parts...)
}

func TestMetricsAndHealth(t *testing.T) {
	t.Parallel()
	address := harness.Address() + ":19450"
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	m := masters[0]
	m.Configure("watch", "metrics_listen: "+address+"\nreactor: [{'quiet/*': [/none.sls]}]")
	harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {broken: [absent]}"})
	harness.AwaitCluster(m.Start(), masters[1].Start())
	harness.Await(t, "the master to be ready", func() error { return fetch(address, "/readyz", 200, "ok") })
	harness.Check(t, fetch(address, "/healthz", 200, "ok"))
	web := fleetOf(t, m, simulate(m, "web"), simulate(m, "broken"))[0]
	m.Run("salt", "web", "test.ping").Want(0)
	m.Run("salt", "nobody", "test.ping").Want(2)
	for range 3 { // the log shows only the first
		send(t, web, "_return", "jid", "not a jid")
	}
	send(t, web, "_no_such_command")
	harness.Await(t, "the metrics", func() error {
		return fetch(address, "/metrics", 200, "natron_ready 1", "go_goroutines", "process_open_fds",
			"natron_minions_connected 2", "natron_minions_present 2", `natron_keys{state="accepted"} 2`, `natron_sign_ins_total{outcome="accept"} 2`,
			`natron_jobs_total{outcome="sent"} 1`, `natron_jobs_total{outcome="unmatched"} 1`, `natron_returns_total{outcome="success"} 1`, "natron_job_seconds_count 1",
			`natron_request_seconds_count{request="pillar"} 2`, "natron_pillar_failures_total 1",
			`natron_dropped_total{what="return"} 3`, `natron_dropped_total{what="event"} 0`, `natron_refused_total{what="request"} 1`,
			`natron_store_bytes{stream="EVENTS"}`, "natron_store_disk_free_bytes", "natron_peers 1", "natron_peers_expected 1", "natron_peer_lag_records{peer=",
			`natron_consumer_backlog_records{consumer=`)
	})
	harness.NewMaster(t, m.Programs, "metrics_listen: "+address).Run("salt-master").Want(1, "metrics_listen", "in use")
}

func TestMetricsFollowASiteAndItsSyndic(t *testing.T) {
	t.Parallel()
	above, below := harness.Address()+":19450", harness.Address()+":19450"
	top := startSite(t, "top", 1, "metrics_listen: "+above, nil)
	ams := startSite(t, "ams", 1, "syndic_metrics_listen: "+below, top)
	join(t, ams.Node, simulate(ams.Node, "web"))
	await := func(address, path string, status int, parts ...string) {
		t.Helper()
		harness.Await(t, path, func() error { return fetch(address, path, status, parts...) })
	}
	await(above, "/metrics", 200, `natron_site_up{site="ams"} 1`, `natron_site_minions_connected{site="ams"} 1`, `natron_site_backlog_records{site="ams"} 0`)
	await(below, "/metrics", 200, "natron_ready 1", "natron_build_info")
	ams.wan.Each((*harness.Proxy).Cut)
	await(above, "/metrics", 200, `natron_site_up{site="ams"} 0`)
	ams.Stop()
	await(below, "/readyz", 503)
	await(below, "/healthz", 200, "ok")
}

func TestSeparatePartsHaveMetricsOfTheirOwn(t *testing.T) {
	t.Parallel()
	m := harness.NewCluster(t, 1, "", "separate: [bridge, reactors]")[0].Start()
	addresses := map[string]string{"bridge": harness.Address() + ":19450", "reactors": harness.Address() + ":19450"}
	for part, address := range addresses {
		harness.NewPart(part, "the-"+part, part+"_metrics_listen: "+address, m).Start()
		harness.Await(t, part, func() error { return fetch(address, "/metrics", 200, "natron_ready 1", "natron_refused_total") })
	}
	m.Stop()
	for part, address := range addresses {
		harness.Await(t, part, func() error { return fetch(address, "/readyz", 503, "no master is in reach") })
		harness.Check(t, fetch(address, "/healthz", 200, "ok"))
	}
}

func TestAlertsNameRealMetrics(t *testing.T) {
	t.Parallel()
	rules := regexp.MustCompile(`expr: (.*)`).FindAllStringSubmatch(harness.Read(t, "../deploy/prometheus/alerts.yml"), -1)
	equal(t, "there are rules", len(rules) > 10, true)
	for _, rule := range rules {
		names := regexp.MustCompile(`(natron_\w+?)(_bucket)?\b(?:\{(\w+))?`).FindAllStringSubmatch(rule[1], -1)
		if len(names) == 0 && !strings.HasPrefix(rule[1], "up{") && !strings.HasPrefix(rule[1], "process_") {
			t.Errorf("%s names no metric", rule[1])
		}
		for _, name := range names {
			if !slices.ContainsFunc(monitor.All, func(m *monitor.Metric) bool {
				return m.Name == name[1] && (m.Kind == monitor.Histogram) == (name[2] != "") && (name[3] == "" || slices.Contains(m.Labels, name[3]))
			}) {
				t.Errorf("%s is no metric", name[0])
			}
		}
	}
}

func TestSIGHUPReloadsAndSaysWhatItCannot(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "nodegroups: {front: m0000}\nlog_file: /master.log")
	fleet(t, m, 2)
	m.Configure("test", "nodegroups: [unclosed")
	m.Signal(syscall.SIGHUP)
	m.AwaitLog("everything stays as it was", "test.conf")

	harness.Write(t, m.Dir, map[string]string{"ping.sls": "ping: {local.test.ping: [{tgt: m0001}]}"})
	m.Configure("test", "nodegroups: {front: m0001}\nlog_file: /master.log\nlog_level: info\nlog_format: json\nmax_minions: 5\nreactor: [{go: [@DIR@/ping.sls]}]")
	harness.Check(t, os.Rename(m.Path("master.log"), m.Path("master.log.1"))) // as logrotate does
	m.Signal(syscall.SIGHUP)
	m.AwaitLog(`"changed":"log_format,log_level,nodegroups,reactor"`, `need a restart","options":"max_minions"`)
	m.Run("salt", "-N", "front", "--preview-target").Prints(0, "- m0001\n")
	m.Run("salt-run", "event.send", "go").Want(0)
	m.AwaitLog("got a return")
	returns := 0
	harness.Await(t, "the new log file", func() error { return harness.Holds(harness.Read(t, m.Path("master.log")), "got a return") })
	for line := range strings.Lines(harness.Read(t, m.Path("master.log"))) {
		var entry struct{ Time, Level, Message, Minion, JID string }
		harness.Check(t, json.Unmarshal([]byte(line), &entry))
		if entry.Message == "got a return" && entry.Level == "info" && entry.Minion == "m0001" && len(entry.JID) == 20 {
			returns++
		}
	}
	equal(t, "returns in the log", returns, 1)
}
