package api

import (
	"net/http"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestTheAPIIsReadyOnlyWithItsMaster(t *testing.T) {
	t.Parallel()
	address := harness.Address() + ":19450"
	s := startSite(t, "\napi_metrics_listen: "+address, "")
	port := &site{Node: s.Node, url: "http://" + address, client: &http.Client{}}
	await := func(path string, status int, parts ...string) {
		t.Helper()
		harness.Await(t, path, func() error { return port.do("GET", path, "").is(status, parts...) })
	}
	await("/metrics", 200, "natron_ready 1", "natron_build_info")
	s.Stop()
	await("/readyz", 503)
	await("/healthz", 200, "ok")
	s.Start()
	await("/readyz", 200, "ok")
}
