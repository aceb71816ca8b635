package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

// natsVariable names a configuration file, and turns the test's program into a NATS server.
const natsVariable = "HARNESS_NATS_CONFIG"

const natsConfig = `
server_name: "%[1]s"
listen: "%[1]s:%[2]s"
max_payload: 8MB
jetstream: {store_dir: "%[3]s", max_file_store: 1TB}
cluster: {name: store, listen: "%[1]s:%[4]s", routes: [%[5]s]}
`

// NewNATSNodes is NewNATS with a process for each node, which can be killed and frozen.
// url is the value for bus.store_url.
func NewNATSNodes(t testing.TB) (nodes []*Node, url string) {
	t.Helper()
	self, err := os.Executable()
	programs := Programs{"nats", t.TempDir()}
	Check(t, errors.Join(err, os.Symlink(self, filepath.Join(programs.Dir, "salt-nats"))))
	var urls, routes []string
	for range 3 {
		n := &Node{T: t, Programs: programs, Role: "nats", Dir: t.TempDir(), Address: Address()}
		n.Env = []string{natsVariable + "=" + n.Path("nats.conf")}
		t.Cleanup(n.finish)
		nodes = append(nodes, n)
		urls = append(urls, "nats://"+n.Address+":"+BusPort)
		routes = append(routes, `"nats-route://`+n.Address+":"+RoutePort+`"`)
	}
	for _, n := range nodes {
		config := fmt.Sprintf(natsConfig, n.Address, BusPort, n.Path("store"), RoutePort, strings.Join(routes, ", "))
		Write(t, n.Dir, map[string]string{"nats.conf": config})
		n.Start()
	}
	url = strings.Join(urls, ",")
	AwaitJetStream(t, url)
	return nodes, url
}

// serveNATS runs a server until the process is killed.
func serveNATS(config string) error {
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		return err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return errors.New("the NATS server has stopped")
}
