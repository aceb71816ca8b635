package pkgs

import (
	"context"
	"errors"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

func (zypper) repoFiles() repoFiles {
	return repoFiles{
		dirs:      []string{"/etc/zypp/repos.d"},
		fresh:     value.NewDict("enabled", "1", "autorefresh", "0", "keeppackages", "0"),
		forbidden: "/[]\n",
	}
}

// repos gives flags as booleans, as Salt does for zypper.
func (z zypper) repos() (*value.Dict, error) {
	all, err := z.repoFiles().repos()
	for alias := range all.All() {
		settings := all.Dict(alias)
		settings.Delete("file")
		settings.Set("alias", alias)
		for key, v := range settings.All() {
			switch v {
			case "0", "1":
				settings.Set(key, v == "1")
			case "NONE":
				settings.Set(key, nil)
			}
		}
	}
	return all, err
}

// planRepo turns Salt's arguments into the settings of a .repo file.
func (z zypper) planRepo(_ context.Context, r Repo) (RepoPlan, error) {
	r.Settings = r.Settings.Clone()
	for argument, setting := range map[string]string{"url": "baseurl", "cache": "keeppackages"} {
		if v, given := r.Settings.Delete(argument); given {
			r.Settings.Set(setting, v)
		}
	}
	if path, isLocal := strings.CutPrefix(r.Settings.Text("baseurl"), "file:///"); isLocal {
		r.Settings.Set("baseurl", "file:/"+path) // as zypper writes it
	}
	if r.Refresh.Set {
		r.Settings.Set("autorefresh", r.Refresh.Value)
	}
	importKey, _ := r.Settings.Delete("gpgautoimport")
	plan, err := z.repoFiles().plan(r)
	if write := plan.Apply; write != nil && value.Truth(importKey) && r.enabled() {
		plan.Apply = func(ctx context.Context) error {
			if err := write(ctx); err != nil {
				return err
			}
			_, err := z.run(ctx, Options{}, nil, "--gpg-auto-import-keys", "refresh", "--force", r.Name)
			if err != nil { // else a retry would find the repository configured, and never import its key
				return errors.Join(err, plan.undo())
			}
			return nil
		}
	}
	return plan, err
}

func (z zypper) planRepoRemoval(r Repo) (RepoPlan, error) { return z.repoFiles().planRemoval(r) }
