package harness

import (
	"fmt"
	"strings"
)

// Routes are the ways between the masters of a cluster, by the dialling and the dialled one. They can be broken.
type Routes map[[2]*Node]*Proxy

// NewRoutes sends all routes of a cluster that has not started yet through proxies.
func NewRoutes(masters ...*Node) Routes {
	routes := Routes{}
	for _, m := range masters {
		var peers []string
		for _, other := range masters {
			if address := Address(); other != m {
				routes[[2]*Node{m, other}] = NewProxy(m.T, address+":"+RoutePort, other.Address+":"+RoutePort)
				peers = append(peers, "'"+address+":"+BusPort+"'")
			}
		}
		// Routes are gossiped, so the advertised address must lead nowhere.
		m.Configure("bus", fmt.Sprintf("bus: {listen: '%s:%s', peers: [%s], advertise: '%[1]s:1'}", m.Address, BusPort, strings.Join(peers, ", ")))
	}
	return routes
}

// Of does something, such as (*Proxy).Cut, to the routes between m and the others given, or else all others.
func (r Routes) Of(m *Node, do func(*Proxy), others ...*Node) {
	for ends, proxy := range r {
		if len(others) == 0 && (ends[0] == m || ends[1] == m) {
			do(proxy)
		}
	}
	for _, other := range others {
		do(r[[2]*Node{m, other}])
		do(r[[2]*Node{other, m}])
	}
}
