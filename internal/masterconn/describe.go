package masterconn

import (
	"context"
	"net"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// InUse returns the options in which Salt names the master that ctx's requests go to, or nil while none is up.
func (l *Link) InUse(ctx context.Context) *value.Dict {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := l.preferred(ctx)
	if m == nil {
		return nil
	}
	_, port, _ := net.SplitHostPort(string(m.address))
	number, _ := strconv.Atoi(port)
	ip := m.ip
	if strings.Contains(ip, ":") {
		ip = "[" + ip + "]"
	}
	options := value.NewDict("master", m.host, "master_ip", ip, "master_port", number, "master_uri", "tcp://"+ip+":"+port)
	if _, isList := value.Items(l.config.Opts.Get("master")); isList {
		options.Set("master_list", value.StringList(l.config.Masters))
	}
	return options
}

// noteIP remembers what the master's name resolved to.
func (m *master) noteIP(remote net.Addr) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ip, _, _ = net.SplitHostPort(remote.String())
}
