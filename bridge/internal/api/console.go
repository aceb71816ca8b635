package api

import (
	"slices"
	"strings"

	"github.com/natron-salt/natron/bridge/internal/console"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const consolePath = "/console"

// newConsole returns nil if the settings leave no room for one.
func (s *Server) newConsole() *console.Console {
	rest := s.rest
	taken := slices.ContainsFunc([]string{rest.AppPath, rest.StaticPath, rest.WebhookURL}, func(path string) bool {
		return strings.HasPrefix("/"+strings.Trim(path, "/")+"/", consolePath+"/")
	})
	if !rest.EnableConsole || !rest.EnableSessions || taken {
		return nil
	}
	return console.New(s.cfg, s.prefix()+consolePath)
}

// belowConsole returns the rest of a path that is the console's.
func (x *exchange) belowConsole() (string, bool) {
	rest, below := strings.CutPrefix(x.r.URL.EscapedPath()+"/", x.prefix()+consolePath+"/")
	return strings.TrimRight(rest, "/"), below && x.console != nil
}

// consoleEdge implements console.Edge.
type consoleEdge struct{ x *exchange }

func (e consoleEdge) Master() (*rpc.Conn, error) { return e.x.master() }

func (e consoleEdge) Admit(given subject.Credentials) (admission subject.Admission, err error) {
	e.x.admission, err = e.x.admit(given)
	return e.x.admission, err
}

func (e consoleEdge) Refuse(status int, reason string) error { return e.x.refuse(status, reason) }

func (e consoleEdge) Secure() bool { return e.x.secure() }
