package rollouts

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

func TestAFirewallsRejectionIsNoClosedPort(t *testing.T) {
	const inside = "NATRON_TEST_FIREWALL"
	if os.Getenv(inside) == "" {
		const firewall = "ip link set lo up && iptables -A INPUT -p tcp --dport 7001 -j REJECT && " +
			"ip6tables -A INPUT -p tcp --dport 7001 -j REJECT"
		if exec.Command("unshare", "--net", "sh", "-c", firewall).Run() != nil {
			t.Skip("needs root, unshare and iptables")
		}
		again := exec.Command("unshare", "--net", "sh", "-c", firewall+` && exec "$@"`, "sh", os.Args[0], "-test.run", t.Name())
		again.Env = append(os.Environ(), inside+"=1")
		if out, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	for _, host := range []string{"127.0.0.1", "::1"} {
		for port, want := range map[string]error{"7001": errRejected, "7002": syscall.ECONNREFUSED} {
			address := net.JoinHostPort(host, port)
			if err := probe(address); !errors.Is(err, want) {
				t.Errorf("probe(%s) = %v, want %v", address, err, want)
			}
		}
	}
}
