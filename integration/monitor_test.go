package integration

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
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
	m := startMaster(t, "metrics_listen: "+address)
	harness.Await(t, "the master to be ready", func() error { return fetch(address, "/readyz", 200, "ok") })
	harness.Check(t, fetch(address, "/healthz", 200, "ok"))
	harness.Check(t, fetch(address, "/metrics", 200, "natron_ready 1", "go_goroutines", "process_open_fds"))
	harness.NewMaster(t, m.Programs, "metrics_listen: "+address).Run("salt-master").Want(1, "metrics_listen", "in use")
}
