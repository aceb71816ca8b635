package modules

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/sshkeys"
)

type keyFileArgs struct {
	Config   string `arg:"config" default:".ssh/authorized_keys"`
	HashType string `arg:"fingerprint_hash_type"`
}

type authKeyArgs struct {
	User    string   `arg:"user,required"`
	Key     string   `arg:"key,required"`
	Enc     string   `arg:"enc" default:"ssh-rsa"`
	Comment string   `arg:"comment"`
	Options []string `arg:"options"`
	keyFileArgs
}

// put enters the key in the user's file, in memory.
func (a authKeyArgs) put() (*sshkeys.File, sshkeys.Need, error) {
	enc, encErr := sshkeys.FullEnc(a.Enc)
	key := sshkeys.Key{Options: a.Options, Enc: enc, Data: a.Key, Comment: a.Comment}
	file, err := sshkeys.Open(a.User, a.Config)
	if err = errors.Join(encErr, err, key.Check()); err != nil {
		return nil, "", err
	}
	return file, file.Put(key), nil
}

type knownHostArgs struct {
	User   string `arg:"user"`
	Host   string `arg:"hostname,required"`
	Config string `arg:"config,keyword"`
}

func (a knownHostArgs) open() (*sshkeys.File, error) {
	return sshkeys.Open(a.User, sshkeys.KnownHosts(a.User, a.Config))
}

type hostRequestArgs struct {
	knownHostArgs
	sshkeys.HostRequest
}

func sshFunctions() []*env.Func {
	return []*env.Func{
		plain("ssh.auth_keys", "Return the authorized keys of a user, or of several by user.", sshAuthKeys),
		plain("ssh.check_key", "Tell what a key needs: add, update or exists.", func(a authKeyArgs) (sshkeys.Need, error) {
			_, need, err := a.put()
			return need, err
		}),
		plain("ssh.set_auth_key", "Authorize a key.", func(a authKeyArgs) (string, error) {
			file, need, err := a.put()
			if err != nil || need == sshkeys.Exists {
				return "no change", err
			} else if need == sshkeys.Add {
				return "new", file.Save()
			}
			return "replace", file.Save()
		}),
		plain("ssh.rm_auth_key", "Remove an authorized key.", func(a struct {
			User string `arg:"user,required"`
			Key  string `arg:"key,required"`
			keyFileArgs
		}) (string, error) {
			file, err := sshkeys.Open(a.User, a.Config)
			if err != nil || !file.Remove(a.Key) {
				return "Key not present", err
			}
			return "Key removed", file.Save()
		}),
		plain("ssh.host_keys", "Return this host's SSH keys.", sshHostKeys),
		plain("ssh.get_known_host_entries", "Return the recorded keys of a host.", func(a hostRequestArgs) (any, error) {
			file, err := a.open()
			if err != nil {
				return nil, err
			}
			return sshkeys.OrNone(file.HostKeys(sshkeys.Address(a.Host, a.Port), a.HashType)), nil
		}),
		plain("ssh.check_known_host", "Tell what a host's record needs: add, update or exists.", func(a hostRequestArgs) (sshkeys.Need, error) {
			file, err := a.open()
			if err != nil {
				return "", err
			}
			return a.Need(file, a.Host), nil
		}),
		function.Define("ssh.recv_known_host_entries", "Ask a host for its keys.", func(ctx context.Context, e *Env, a struct {
			Host string `arg:"hostname,required"`
			sshkeys.Scan
		}) (any, error) {
			keys, err := a.Receive(ctx, e.Run, a.Host)
			return sshkeys.OrNone(keys), err
		}),
		function.Define("ssh.set_known_host", "Record a host's keys.", func(ctx context.Context, e *Env, a hostRequestArgs) (map[string]any, error) {
			file, err := a.open()
			if err = errors.Join(err, a.Check()); err != nil {
				return nil, err
			}
			old, saved, err := a.Apply(ctx, e.Run, file, a.Host)
			if saved != nil {
				return map[string]any{"status": "updated", "old": sshkeys.OrNone(old), "new": saved}, err
			}
			var keys []string
			for _, key := range old {
				keys = append(keys, key.Key)
			}
			return map[string]any{"status": "exists", "keys": keys}, err
		}),
		plain("ssh.rm_known_host", "Forget a host's keys.", func(a hostRequestArgs) (*value.Dict, error) {
			file, err := a.open()
			if err != nil {
				return nil, err
			}
			file.SetHostKeys(sshkeys.Address(a.Host, a.Port), "", nil)
			return value.NewDict("status", "removed", "comment", file.Path+" updated."), file.Save()
		}),
	}
}

func sshAuthKeys(a struct {
	User any `arg:"user" doc:"One user, or a list; all by default."`
	keyFileArgs
}) (*value.Dict, error) {
	var users []string
	if err := function.Convert(a.User, &users); err != nil {
		return nil, err
	} else if users == nil {
		for _, user := range account.Users() {
			users = append(users, user.Name)
		}
	}
	all := value.NewDict()
	for _, user := range users {
		file, err := sshkeys.Open(user, a.Config)
		if errors.Is(err, sshkeys.ErrNoUser) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, key := range file.Keys() {
			fingerprint, err := sshkeys.Fingerprint(key.Data, a.HashType)
			if err != nil {
				return nil, err
			} else if !all.Has(user) {
				all.Set(user, value.NewDict())
			}
			all.Dict(user).Set(key.Data, value.NewDict("enc", key.Enc, "comment", key.Comment, "options", value.StringList(key.Options), "fingerprint", fingerprint))
		}
	}
	if one, ok := a.User.(string); ok {
		return all.Dict(one), nil
	}
	return all, nil
}

func sshHostKeys(a struct {
	Folder  string `arg:"keydir" default:"/etc/ssh"`
	Private bool   `arg:"private" default:"true"`
	Certs   bool   `arg:"certs" default:"true"`
}) (*value.Dict, error) {
	entries, err := os.ReadDir(a.Folder)
	keys := value.NewDict()
	for _, entry := range entries {
		rest, isKey := strings.CutPrefix(entry.Name(), "ssh_host_")
		kind, ending, _ := strings.Cut(rest, "_key")
		if isKey && kind != rest && (ending == ".pub" || ending == "" && a.Private || ending == "-cert.pub" && a.Certs) {
			text, _ := os.ReadFile(filepath.Join(a.Folder, entry.Name())) // as in Salt, an unreadable key is empty
			keys.Set(kind+ending, strings.TrimSpace(string(text)))
		}
	}
	return keys, err
}
