package service

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Listing chooses services by their state, in systemctl's word for it.
type Listing string

// The listings. A unit that is static, masked or an alias is neither enabled nor disabled.
const (
	All      Listing = ""
	Enabled  Listing = "enabled"
	Disabled Listing = "disabled"
	Running  Listing = "running"
)

// listedKinds are the kinds of unit that Salt lists.
var listedKinds = strings.Fields(".service .socket .device .mount .automount .swap .target .path .timer")

func (s *systemd) List(ctx context.Context, which Listing) (names []string, err error) {
	command, column := "list-unit-files", 1
	if which == Running {
		if command, column = "list-units", 3; s.offline {
			return nil, nil
		}
	}
	text, err := s.Output(ctx, "systemctl", command, "--full", "--no-legend", "--no-pager", "--plain")
	if err != nil {
		return nil, err
	}
	native := map[string]bool{}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > column && slices.Contains(listedKinds, filepath.Ext(words[0])) {
			name, state := strings.TrimSuffix(words[0], ".service"), Listing(words[column])
			if native[name] = state != "generated"; which == All || state == which {
				names = append(names, name)
			}
		}
	}
	for _, name := range initScripts() { // systemd runs those that no unit replaces, except those of runlevel S
		if which != Running && !native[name] && (which == All || startsIn("[2-5]", name) == (which == Enabled)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (s sysv) List(ctx context.Context, which Listing) (names []string, err error) {
	for _, name := range initScripts() {
		listed := true
		switch which {
		case Running:
			listed, err = s.Running(ctx, name, "")
		case Enabled, Disabled:
			listed, err = s.Enabled(ctx, name)
			listed = listed == (which == Enabled)
		case All:
		}
		if err != nil {
			return nil, err
		} else if listed {
			names = append(names, name)
		}
	}
	return names, nil
}

func initScripts() (names []string) {
	entries, _ := os.ReadDir("/etc/init.d") // a host without the folder has no services
	for _, entry := range entries {
		if name := entry.Name(); name != "README" && name != "skeleton" && !strings.HasPrefix(name, ".") {
			names = append(names, name)
		}
	}
	return names
}
