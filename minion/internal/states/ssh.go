package states

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/sshkeys"
)

func sshStates() []*Func {
	return []*Func{
		function.Define("ssh_auth.present", "Authorize an SSH key for a user.", authPresent),
		function.Define("ssh_auth.absent", "Remove an SSH key from a user's authorized keys.", authAbsent),
		function.Define("ssh_auth.manage", "Authorize exactly these SSH keys for a user.", authManage),
		function.Define("ssh_known_hosts.present", "Record a host's SSH keys.", knownHostPresent),
		function.Define("ssh_known_hosts.absent", "Forget a host's SSH keys.", knownHostAbsent),
	}
}

type authArgs struct {
	Name     string   `arg:"name,required" doc:"The key in base64, or a whole line of authorized_keys."`
	User     string   `arg:"user,required"`
	Enc      string   `arg:"enc" default:"ssh-rsa" doc:"Key type."`
	Comment  string   `arg:"comment"`
	Source   string   `arg:"source" doc:"A file of keys, in place of the name."`
	Options  []string `arg:"options" doc:"Options of authorized_keys, such as no-pty."`
	Config   string   `arg:"config" default:".ssh/authorized_keys" doc:"The file, relative to the home; %h and %u are filled in."`
	HashType string   `arg:"fingerprint_hash_type" doc:"Has no effect."`
}

// keys returns the keys that the state names, and what to call them.
func (a authArgs) keys(ctx context.Context, e *Env) (keys []sshkeys.Key, label string, err error) {
	if a.Source != "" {
		text, _, err := e.Files.Text(ctx, a.Source, e.Saltenv)
		if keys = sshkeys.ParseKeys(text); errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("Failed to %s the ssh key. Source file %s is missing", either(e.Step.Low.Text("fun") == "absent", "remove", "add"), files.Redact(a.Source))
		} else if err == nil && keys == nil {
			err = fmt.Errorf("No keys detected in %s. Is file properly formatted?", files.Redact(a.Source))
		}
		for i := range keys {
			if len(a.Options) > 0 {
				keys[i].Options = a.Options
			}
		}
		return keys, a.Name, err
	}
	key, whole := sshkeys.ParseKey(a.Name)
	if !whole {
		key.Data, key.Comment, _ = strings.Cut(strings.TrimSpace(a.Name), " ")
		key.Enc, err = sshkeys.FullEnc(a.Enc)
	}
	if key.Comment = cmp.Or(strings.TrimSpace(key.Comment), a.Comment); key.Options == nil {
		key.Options = a.Options
	}
	return []sshkeys.Key{key}, key.Data, err
}

// openKeyFile accepts an unknown user in a dry run, where an earlier state may be about to add it.
func openKeyFile(e *Env, user, path string) (*sshkeys.File, error) {
	file, err := sshkeys.Open(user, path)
	if e.Test && errors.Is(err, sshkeys.ErrNoUser) {
		return &sshkeys.File{}, nil
	}
	return file, err
}

func authPresent(ctx context.Context, e *Env, a authArgs) (state.Result, error) {
	keys, label, err := a.keys(ctx, e)
	file, openErr := openKeyFile(e, a.User, a.Config)
	if err = cmp.Or(err, openErr); err != nil {
		return state.Result{}, err
	}
	var due strings.Builder
	word, change := "added", "New"
	for _, key := range keys {
		if err := key.Check(); err != nil {
			return state.Result{}, err
		}
		need := file.Put(key)
		if need == sshkeys.Update {
			word, change = "updated", "Updated"
		}
		if need != sshkeys.Exists {
			fmt.Fprintf(&due, "Set to %s: %s\n", need, key.Data)
		}
	}
	switch {
	case due.Len() == 0 && e.Test && a.Source != "":
		return state.OK("All host keys in file %s are already present", files.Redact(a.Source)), nil
	case due.Len() == 0:
		return state.OK("The authorized host key %s is already present for user %s", label, a.User), nil
	case e.Test && a.Source != "":
		return state.Would("%s", due.String()), nil
	case e.Test:
		return state.Would("Key %s for user %s is set to be %s", label, a.User, word), nil
	}
	return state.OK("The authorized host key %s for user %s was %s", label, a.User, word).With(label, change), file.Save()
}

func authAbsent(ctx context.Context, e *Env, a authArgs) (state.Result, error) {
	keys, label, err := a.keys(ctx, e)
	if err != nil {
		return state.Result{}, err
	}
	file, err := sshkeys.Open(a.User, a.Config)
	if errors.Is(err, sshkeys.ErrNoUser) {
		file = &sshkeys.File{}
	} else if err != nil {
		return state.Result{}, err
	}
	found := slices.DeleteFunc(keys, func(key sshkeys.Key) bool { return !file.Remove(key.Data) })
	switch {
	case len(found) == 0 && e.Test:
		return state.OK("Key is already absent"), nil
	case len(found) == 0:
		return state.OK("Key not present"), nil
	case e.Test:
		return state.Would("Key %s for user %s is set for removal", label, a.User), nil
	}
	return state.OK("Key removed").With(label, "Removed"), file.Save()
}

func authManage(ctx context.Context, e *Env, a struct {
	authArgs
	Keys []string `arg:"ssh_keys,required" doc:"Every key that the user should have."`
}) (state.Result, error) {
	// The new keys go in before the old go out, so that a fault locks nobody out.
	result := state.OK("").With()
	var comments, wanted []string
	for _, a.Name = range a.Keys {
		part, err := authPresent(ctx, e, a.authArgs)
		if err != nil {
			return state.Fail("%v", err).WithChanges(result.Changes), nil
		}
		keys, _, _ := a.keys(ctx, e)
		for _, key := range keys {
			wanted = append(wanted, key.Data)
		}
		if result.Changes.Update(part.Changes); !part.Changed() {
			comments = append(comments, part.Comment)
		}
		result.Status = max(result.Status, part.Status)
	}
	file, err := openKeyFile(e, a.User, a.Config)
	if err != nil {
		return result, err
	}
	additions := len(comments)
	for _, key := range file.Keys() {
		if slices.Contains(wanted, key.Data) {
			continue
		} else if e.Test {
			result.Status, comments = state.Pending, slices.Insert(comments, len(comments)-additions, key.Data+" Key set for removal")
		} else if file.Remove(key.Data) {
			result.Changes.Set(key.Data, "Key removed")
			err = cmp.Or(err, file.Save())
		}
	}
	result.Comment = strings.Join(comments, "\n")
	return result, err
}

type knownHostArgs struct {
	Name   string `arg:"name,required" doc:"The host."`
	User   string `arg:"user" doc:"Whose known hosts; those of the system by default."`
	Config string `arg:"config" doc:"The file, relative to the user's home."`
}

func knownHostPresent(ctx context.Context, e *Env, a struct {
	knownHostArgs
	sshkeys.HostRequest
}) (state.Result, error) {
	config := sshkeys.KnownHosts(a.User, a.Config)
	file, err := openKeyFile(e, a.User, config)
	var warnings []string
	if a.Key != "" && a.Fingerprint != "" && !e.Test { // Salt refuses the pair only in a dry run
		a.Fingerprint, warnings = "", []string{"fingerprint has no effect beside key."}
	}
	if err = cmp.Or(a.Check(), err); err != nil {
		return state.Result{}, err
	}
	if e.Test {
		switch a.Need(file, a.Name) {
		case sshkeys.Exists:
			return state.OK("Host %s is already in %s", a.Name, config), nil
		case sshkeys.Add:
			return state.Would("Key for %s is set to be added to %s", a.Name, config), nil
		}
		return state.Would("Key for %s is set to be updated in %s", a.Name, config), nil
	}
	old, saved, err := a.Apply(ctx, e.Run, file, a.Name)
	result := state.OK("%s's key(s) saved to %s", a.Name, config)
	switch {
	case saved == nil:
		return state.OK("%s already exists in %s", a.Name, config), err
	case a.Key != "":
		result = state.OK("%s's key saved to %s (key: %s)", a.Name, config, a.Key)
	case a.Fingerprint != "":
		result = state.OK("%s's key saved to %s (fingerprint: %s)", a.Name, config, a.Fingerprint)
	case a.Enc != "":
		result = state.OK("%s's %s key saved to %s (key: %s)", a.Name, a.Enc, config, saved[0].Key)
	}
	result.Warnings = warnings
	return result.With("old", sshkeys.OrNone(old), "new", saved), err
}

func knownHostAbsent(_ context.Context, e *Env, a knownHostArgs) (state.Result, error) {
	config := sshkeys.KnownHosts(a.User, a.Config)
	file, err := openKeyFile(e, a.User, config)
	if err != nil {
		return state.Result{}, err
	}
	old := file.HostKeys(a.Name, "")
	if old == nil {
		return state.OK("Host is already absent"), nil
	} else if e.Test {
		return state.Would("Key for %s is set to be removed from %s", a.Name, config), nil
	}
	file.SetHostKeys(a.Name, "", nil)
	return state.OK("%s updated.", file.Path).With("old", old, "new", nil), file.Save()
}
