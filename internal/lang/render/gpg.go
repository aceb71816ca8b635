package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

const (
	gpgBegin   = "-----BEGIN PGP MESSAGE-----"
	gpgEnd     = "-----END PGP MESSAGE-----"
	gpgTimeout = 30 * time.Second
)

// decrypter is one use of the gpg renderer.
type decrypter struct {
	*Scope
	keyDir  string
	version func() string // of the keyring; "" if nothing may be cached
}

// Decrypt is the gpg renderer. It changes data in place where data is a container.
func (s *Scope) Decrypt(ctx context.Context, data any) (any, error) {
	configDir := cmp.Or(s.Opts.Text("config_dir"), filepath.Dir(cmp.Or(s.Opts.Text("conf_file"), "/etc/salt/master")))
	keyDir := cmp.Or(s.Opts.Text("gpg_keydir"), filepath.Join(configDir, "gpgkeys"))
	version := sync.OnceValue(func() string {
		if cached, set := s.Opts.Lookup("gpg_cache"); set && !value.Truth(cached) {
			return ""
		}
		return keyringVersion(keyDir)
	})
	return decrypter{s, keyDir, version}.decrypt(ctx, data, 0)
}

// decrypt replaces every PGP message in data, in place where data is a container.
func (s decrypter) decrypt(ctx context.Context, data any, depth int) (any, error) {
	if depth > value.MaxDepth {
		return nil, errors.New("the data to decrypt nests too deeply")
	}
	switch data := data.(type) {
	case *value.Dict:
		for k, v := range data.All() {
			plain, err := s.decrypt(ctx, v, depth+1)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", value.Str(k), err)
			}
			data.Set(k, plain)
		}
	case *value.List:
		for i, v := range data.Items {
			plain, err := s.decrypt(ctx, v, depth+1)
			if err != nil {
				return nil, err
			}
			data.Items[i] = plain
		}
	}
	text, _ := value.Text(data)
	var out strings.Builder
	for found := false; ; found = true {
		before, rest, _ := strings.Cut(text, gpgBegin)
		body, after, ok := strings.Cut(rest, gpgEnd)
		if !ok && !found {
			return data, nil
		}
		if !ok {
			return value.TextOrBytes(strings.TrimRight(out.String()+text, "\n")), nil
		}
		plain, err := s.decryptMessage(ctx, gpgBegin+strings.ReplaceAll(body, `\n`, "\n")+gpgEnd)
		if err != nil {
			return nil, err
		}
		out.WriteString(before + plain)
		text = after
	}
}

func (s decrypter) decryptMessage(ctx context.Context, message string) (plain string, err error) {
	seconds, ok := s.Opts.Get("gpg_cache_ttl").(int)
	if !ok {
		seconds = 86400
	}
	if version := s.version(); version != "" {
		plain, err = recallOrRun(ctx, s.keyDir, version, message, time.Duration(seconds)*time.Second)
	} else {
		plain, err = runGPG(ctx, s.keyDir, message)
	}
	if err != nil && s.Opts.Get("gpg_decrypt_must_succeed") == false {
		s.log().Warn("keeping a message encrypted, since gpg_decrypt_must_succeed is off", "error", err)
		return message, nil
	}
	return plain, err
}

// ErrUndecryptable means that gpg has run, and could not read a message.
var ErrUndecryptable = errors.New("could not decrypt a message")

func runGPG(ctx context.Context, keyDir, message string) (string, error) {
	plain, err := subprocess.Run(ctx, subprocess.Spec{
		Args:  []string{"gpg", "--homedir", keyDir, "--batch", "--no-tty", "--status-fd", "2", "--decrypt"},
		Stdin: message, Timeout: gpgTimeout,
	})
	failure, failed := errors.AsType[*subprocess.Error](err)
	// gpg also fails for a signature by an unknown key, which Salt accepts.
	if !failed || strings.Contains(failure.Stderr, "[GNUPG:] DECRYPTION_OKAY") && strings.Contains(failure.Stderr, "[GNUPG:] NO_PUBKEY") {
		return plain, nil
	}
	if errors.Is(err, exec.ErrNotFound) {
		return "", errors.New("GPG unavailable: install the gpg program")
	}
	reason := "gpg: " + failure.Err.Error()
	for line := range strings.Lines(failure.Stderr) {
		if strings.HasPrefix(line, "gpg: ") && errors.As(err, new(*exec.ExitError)) { // else it was stopped, and what it had said is not the cause
			reason = strings.TrimSpace(line)
		}
	}
	return "", fmt.Errorf("%w with the keys in %s (gpg_keydir): %s", ErrUndecryptable, keyDir, reason)
}
