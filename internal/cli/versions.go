package cli

import (
	"fmt"
	"io"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/sys/version"
)

// reported are the modules whose version bears on what a daemon says or stores.
var reported = []string{"nats-server", "nats.go", "zmq4", "msgpack", "crypto", "yaml", "ldap", "pgx", "mongo-driver", "client_golang"}

// VersionsReport writes the report of --versions-report, in Salt's layout.
func VersionsReport(out io.Writer) {
	line := func(name, text string) { fmt.Fprintf(out, "%14s: %s\n", name, text) }
	fmt.Fprintln(out, "Salt Version:")
	line("Salt", version.Salt)
	line("Natron", version.Natron)
	if build, ok := debug.ReadBuildInfo(); ok {
		if build.Main.Version != "(devel)" && build.Main.Version != "" {
			line("module", build.Main.Version)
		}
		fmt.Fprintln(out, "\nDependency Versions:")
		for _, dep := range build.Deps {
			major, _, _ := strings.Cut(dep.Version, ".")
			if name := path.Base(strings.TrimSuffix(dep.Path, "/"+major)); slices.Contains(reported, name) {
				line(name, strings.TrimPrefix(dep.Version, "v"))
			}
		}
	}
	fmt.Fprintln(out, "\nSystem Versions:")
	line("go", runtime.Version())
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		line("machine", unix.ByteSliceToString(system.Machine[:]))
		line("release", unix.ByteSliceToString(system.Release[:]))
		line("system", unix.ByteSliceToString(system.Sysname[:]))
	}
}
