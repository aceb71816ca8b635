package gitrepo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Access are the arguments that say as whom git runs.
type Access struct {
	User       string   `arg:"user,keyword" doc:"User to run git as."`
	Identities []string `arg:"identity,keyword" doc:"Private SSH keys, as paths or salt:// URLs."`
	HTTPSUser  string   `arg:"https_user,keyword" doc:"User name for HTTPS."`
	HTTPSPass  string   `arg:"https_pass,keyword" doc:"Password for HTTPS."`
}

// Open returns the repository in dir. done removes the private copies of keys from the file server.
func (a Access) Open(ctx context.Context, e *env.Env, dir string) (r Repo, done func(), err error) {
	r = Repo{Run: e.Run, Dir: fsedit.ExpandUser(dir), User: a.User, HTTPSUser: a.HTTPSUser, HTTPSPass: a.HTTPSPass}
	var copies []string
	done = func() {
		for _, path := range copies {
			os.Remove(path)
		}
	}
	for _, identity := range a.Identities {
		path := fsedit.ExpandUser(identity)
		if strings.HasPrefix(identity, "salt://") {
			path, err = a.privateCopy(ctx, e, identity)
			copies = append(copies, path)
		} else if !filepath.IsAbs(path) {
			err = errors.New("it is not an absolute path")
		}
		if err != nil {
			done()
			return r, nil, fmt.Errorf("identity '%s' cannot be used: %w", identity, err)
		}
		r.Identities = append(r.Identities, path)
	}
	return r, done, nil
}

func (a Access) privateCopy(ctx context.Context, e *env.Env, location string) (string, error) {
	key, _, err := e.Files.Text(ctx, location, e.SaltenvOr(""))
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "natron-key")
	if err != nil {
		return "", err
	}
	var perms fsedit.Perms
	err = errors.Join(file.Close(), perms.User.UnmarshalValue(a.User))
	return file.Name(), errors.Join(err, fsedit.WriteText(file.Name(), key, perms))
}

// Config is the configuration of a repository, or of the user.
type Config struct {
	Repo
	Global bool
}

// run takes "no such key" for an empty answer.
func (c Config) run(ctx context.Context, option string, args ...string) (string, error) {
	scope := "--local"
	if c.Global {
		scope, c.Dir = "--global", ""
	}
	out, err := c.Git(ctx, append([]string{"config", scope, "--null", option, "--"}, args...)...)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Output == "" {
		return "", nil
	}
	return out, err
}

func records(out string) []string {
	if out == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(out, "\x00"), "\x00")
}

// Get returns the values of a key.
func (c Config) Get(ctx context.Context, key string) ([]string, error) {
	out, err := c.run(ctx, "--get-all", key)
	return records(out), err
}

// Find returns the lists of values of the keys that match a regular expression, and of the values only those that match another.
func (c Config) Find(ctx context.Context, keys, values string) (*value.Dict, error) {
	out, err := c.run(ctx, "--get-regexp", keys, values)
	found := value.NewDict()
	for _, record := range records(out) {
		key, text, _ := strings.Cut(record, "\n")
		if !found.Has(key) {
			found.Set(key, value.NewList())
		}
		found.Get(key).(*value.List).Append(text)
	}
	return found, err
}

// Set gives a key exactly these values.
func (c Config) Set(ctx context.Context, key string, values []string) error {
	option := "--replace-all"
	for _, text := range values {
		if _, err := c.run(ctx, option, key, text); err != nil {
			return err
		}
		option = "--add"
	}
	return nil
}

// Unset removes the values of a key that match a regular expression.
func (c Config) Unset(ctx context.Context, key, values string) error {
	_, err := c.run(ctx, "--unset-all", key, values)
	return err
}
