package reactors

import (
	"net/http"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestEnginesFireEventsAndAreRestarted(t *testing.T) {
	t.Parallel()
	address := harness.Address()
	m := newMaster(t, `
engines:
  - reactor: {worker_threads: 3, refresh_interval: 60}
  - script: {cmd: "@DIR@/steady 'a b'", interval: 0.05, onchange: True}
  - flaky: {engine_module: script, cmd: '@DIR@/flaky', output: yaml}
  - webhook: {address: `+address+`, port: 15000}`, map[string]string{
		"steady": "#!/bin/sh\necho noise; echo x >> @DIR@/runs\n" + `echo "{\"tag\": \"my/steady\", \"data\": {\"arg\": \"$1\"}}"`,
		"flaky":  "#!/bin/sh\n[ -e @DIR@/failed ] || { touch @DIR@/failed; echo it broke >&2; exit 3; }\necho '{tag: my/again}'; exec sleep 600",
	}).start()
	m.await("my/steady", `"arg":"a b"`, `"id":`)
	m.await("natron/engine/error", `"engine":"flaky"`, "exit status 3: it broke")
	m.await("my/again")
	m.awaitText("runs", "x\nx\nx\n")
	equal(t, "events under onchange", len(m.stored("my/steady")), 1)
	m.AwaitLog("skipped a line of an engine's script")

	send := func(method, body string) int {
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+address+":15000/ci/done", strings.NewReader(body))
		harness.Check(t, err)
		request.Header.Set("X-Build", "7")
		reply, err := http.DefaultClient.Do(request)
		harness.Check(t, err)
		defer reply.Body.Close()
		return reply.StatusCode
	}
	equal(t, "statuses", [3]int{send("POST", "ok=1"), send("GET", ""), send("POST", strings.Repeat("x", 4<<20+1))}, [3]int{200, 405, 413})
	m.await("salt/engines/hook/ci/done", `"X-Build":"7"`, `"body":"ok=1"`)
	equal(t, "hooks", len(m.stored("salt/engines/*")), 1)
}
