package harness

import (
	"fmt"
	"strings"
)

// NewSyndic lays out the syndic beside a master that has not started yet. It dials the given addresses.
func NewSyndic(m *Node, id string, above ...string) *Node {
	m.T.Helper()
	m.Configure("syndic", fmt.Sprintf("syndic_master: [%s]\nsyndic_master_port: %s", strings.Join(above, ", "), RetPort))
	Write(m.T, m.Dir, map[string]string{"minion": fmt.Sprintf("root_dir: %s\nid: %q\nmaster: %s\nmaster_port: %s\npki_dir: /minion-pki\ncachedir: /minion-cache\n"+
		"sock_dir: /minion-run\nenable_fqdns_grains: False\nacceptance_wait_time: 1\n", m.Dir, id, above[0], RetPort)})
	return Beside(m, "syndic", id)
}

// Beside returns another daemon in a node's folder.
func Beside(n *Node, role, id string) *Node {
	other := &Node{T: n.T, Programs: n.Programs, Role: role, Dir: n.Dir, ID: id}
	n.T.Cleanup(other.finish)
	return other
}

// WAN is the way from a site to the masters above, which can be broken.
type WAN struct {
	Address string
	Proxies []*Proxy
}

// NewWAN forwards an address of its own to the masters, in turn.
func NewWAN(masters ...*Node) *WAN {
	w := &WAN{Address: Address()}
	for _, port := range []string{RetPort, PublishPort, BusPort} {
		var targets []string
		for _, m := range masters {
			targets = append(targets, m.Address+":"+port)
		}
		w.Proxies = append(w.Proxies, NewProxy(masters[0].T, w.Address+":"+port, targets...))
	}
	return w
}

// Each does something, such as (*Proxy).Cut, to every port.
func (w *WAN) Each(do func(*Proxy)) {
	for _, p := range w.Proxies {
		do(p)
	}
}

// Admit lets ids act as syndics of a running master. Salt admits any.
func (n *Node) Admit(ids ...string) *Node {
	n.T.Helper()
	if !n.Programs.Stock() {
		n.Run("natron", append([]string{"site", "accept"}, ids...)...).Want(0)
	}
	return n
}
