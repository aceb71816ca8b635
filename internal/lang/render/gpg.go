package render

import (
	"cmp"
	"context"
	"crypto/sha256"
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
	maxSecrets = 64 << 20
)

// Secrets holds decrypted messages in memory, up to 64 MiB. The zero value is
// ready, and is safe for concurrent use.
type Secrets struct {
	mu    sync.Mutex
	plain map[[sha256.Size]byte]secret
	size  int
}

type secret struct {
	text    string
	expires time.Time
}

func (c *Secrets) get(key [sha256.Size]byte) (string, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.plain[key]
	return s.text, time.Now().Before(s.expires)
}

func (c *Secrets) put(key [sha256.Size]byte, text string, ttl time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.plain == nil || c.size > maxSecrets {
		c.plain, c.size = map[[sha256.Size]byte]secret{}, 0
	}
	c.plain[key] = secret{text, time.Now().Add(ttl)}
	c.size += len(key) + len(text)
}

// Decrypt is the gpg renderer. It changes data in place where data is a container.
func (s *Scope) Decrypt(ctx context.Context, data any) (any, error) { return s.decrypt(ctx, data, 0) }

// decrypt replaces every PGP message in data, in place where data is a container.
func (s *Scope) decrypt(ctx context.Context, data any, depth int) (any, error) {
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

func (s *Scope) decryptMessage(ctx context.Context, message string) (string, error) {
	configDir := cmp.Or(s.Opts.Text("config_dir"), filepath.Dir(cmp.Or(s.Opts.Text("conf_file"), "/etc/salt/master")))
	keyDir := cmp.Or(s.Opts.Text("gpg_keydir"), filepath.Join(configDir, "gpgkeys"))
	key := sha256.Sum256([]byte(keyDir + "\x00" + message))
	cached := s.Secrets != nil && value.Truth(s.Opts.Get("gpg_cache"))
	if cached {
		if plain, ok := s.Secrets.get(key); ok {
			return plain, nil
		}
	}
	plain, err := runGPG(ctx, keyDir, message)
	if err != nil {
		if s.Opts.Get("gpg_decrypt_must_succeed") != false {
			return "", err
		}
		s.log().Warn("keeping a message encrypted, since gpg_decrypt_must_succeed is off", "error", err)
		return message, nil
	}
	if cached {
		ttl, ok := s.Opts.Get("gpg_cache_ttl").(int)
		if !ok {
			ttl = 86400
		}
		s.Secrets.put(key, plain, time.Duration(ttl)*time.Second)
	}
	return plain, nil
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
