package harness

import (
	"fmt"
	"strings"
)

// PartBeside returns a separate bridge or reactors in a master's folder. name tells it from others there.
func PartBeside(m *Node, part, name string) *Node {
	n := &Node{T: m.T, Programs: m.Programs, Role: name, Dir: m.Dir, Address: m.Address, ID: name, Env: m.Env, part: part}
	m.T.Cleanup(n.finish)
	return n
}

// NewPart lays out a separate bridge or reactors as on another host, with a credential from the first of its masters,
// which must be running.
func NewPart(part, name, options string, masters ...*Node) *Node {
	m := masters[0]
	var peers []string
	for _, m := range masters {
		peers = append(peers, m.Address+":"+BusPort)
	}
	address := Address()
	n := newNode(m.T, m.Programs, "master", fmt.Sprintf(
		"interface: %s\npublish_port: %s\nret_port: %s\nbus: {peers: ['%s'], credentials: '@DIR@/%s.nk'}\n",
		address, PublishPort, RetPort, strings.Join(peers, "', '"), name), options)
	n.Address, n.ID, n.part = address, name, part
	m.Run("natron", "part", "add", name, "--for", part, "--dir", n.Dir).Want(0)
	return n
}
