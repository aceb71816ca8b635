package pkgs

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/natron-salt/natron/minion/internal/env"
)

// rpmVersion is the query format of a version as Salt shows it: with the epoch only if there is one.
const rpmVersion = "%|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}"

// rpm is what dnf and zypper share: the database of installed packages.
type rpm struct{ *env.Env }

func (rpm) Compare(a, b string) int { return compareRPM(a, b) }
func (rpm) database() string        { return "/var/lib/rpm/*" }

func (r rpm) Normalize(name string) string {
	if arch := path.Ext(name); arch == ".noarch" || arch == "."+r.Grains().Text("osarch") {
		return strings.TrimSuffix(name, arch)
	}
	return name
}

// splitArch takes name.arch apart. The architecture keeps its dot, and is empty if the name has none.
func splitArch(full string) (name, arch string) {
	arch = path.Ext(full)
	if !slices.Contains(strings.Fields(".i386 .i586 .i686 .x86_64 .aarch64 .ppc64le .s390x"), arch) {
		return full, ""
	}
	return strings.TrimSuffix(full, arch), arch
}

func (r rpm) inventory(ctx context.Context) (Inventory, error) {
	text, err := r.Output(ctx, "rpm", "-qa", "--queryformat", "%{NAME}.%{ARCH} "+rpmVersion+"\n")
	have := Inventory{Installed: Versions{}}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) == 2 && !strings.HasPrefix(line, "gpg-pubkey.") {
			name := r.Normalize(words[0])
			have.Installed[name] = append(have.Installed[name], strings.TrimPrefix(words[1], "0:"))
			slices.SortFunc(have.Installed[name], compareRPM)
		}
	}
	return have, err
}

func (r rpm) Inspect(ctx context.Context, file string) (string, error) {
	version, err := r.Output(ctx, "rpm", "-qp", "--queryformat", rpmVersion, file)
	return strings.TrimPrefix(version, "0:"), err
}

// offer notes a version on offer, and keeps the latest first.
func (v Versions) offer(name, version string) {
	version = strings.TrimPrefix(version, "0:")
	if !slices.Contains(v[name], version) {
		v[name] = append(v[name], version)
		slices.SortFunc(v[name], func(a, b string) int { return compareRPM(b, a) })
	}
}
