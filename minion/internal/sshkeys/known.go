package sshkeys

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/minion/internal/command"
)

// HostKey is one line of known_hosts.
type HostKey struct {
	Hostname    string `salt:"hostname"`
	Key         string `salt:"key"`
	Enc         string `salt:"enc"`
	Fingerprint string `salt:"fingerprint,omitempty"`
}

// Address returns a host as known_hosts names it.
func Address(host string, port int) string {
	if port == 0 || port == 22 {
		return host
	}
	return fmt.Sprintf("[%s]:%d", host, port)
}

// Hash returns an address in the hashed form of known_hosts.
func Hash(address string) string {
	salt := make([]byte, sha1.Size)
	rand.Read(salt)
	return hashWith(salt, address)
}

func hashWith(salt []byte, address string) string {
	mac := hmac.New(sha1.New, salt)
	mac.Write([]byte(strings.ToLower(address)))
	return "|1|" + base64.StdEncoding.EncodeToString(salt) + "|" + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// parseHostKey skips comments, and the lines of revoked keys and authorities.
func parseHostKey(line, hashType string) (HostKey, bool) {
	fields := strings.Fields(line)
	if len(fields) < 3 || strings.ContainsAny(fields[0][:1], "#@") {
		return HostKey{}, false
	}
	fingerprint, err := Fingerprint(fields[2], hashType)
	return HostKey{fields[0], fields[2], fields[1], fingerprint}, err == nil
}

func (k HostKey) names(address string) bool {
	if rest, hashed := strings.CutPrefix(k.Hostname, "|1|"); hashed {
		text, _, _ := strings.Cut(rest, "|")
		salt, err := base64.StdEncoding.DecodeString(text)
		return err == nil && hashWith(salt, address) == k.Hostname
	}
	return slices.ContainsFunc(strings.Split(k.Hostname, ","), func(name string) bool { return strings.EqualFold(name, address) })
}

// HostKeys returns the keys known for an address.
func (f *File) HostKeys(address, hashType string) (keys []HostKey) {
	for _, line := range f.lines {
		if key, ok := parseHostKey(line, hashType); ok && key.names(address) {
			keys = append(keys, key)
		}
	}
	return keys
}

// SetHostKeys replaces, in memory, the keys of an address that have the type enc, or all if enc is empty.
func (f *File) SetHostKeys(address, enc string, keys []HostKey) {
	f.lines = slices.DeleteFunc(f.lines, func(line string) bool {
		key, ok := parseHostKey(line, "")
		return ok && key.names(address) && (enc == "" || key.Enc == enc)
	})
	for _, key := range keys {
		f.lines = append(f.lines, key.Hostname+" "+key.Enc+" "+key.Key+"\n")
	}
}

// Scan is a request for a host's keys.
type Scan struct {
	Enc      string `arg:"enc" doc:"Key type, such as ssh-ed25519."`
	Port     int    `arg:"port" doc:"The host's SSH port."`
	Hashed   bool   `arg:"hash_known_hosts" default:"true" doc:"Store the host's name hashed."`
	Timeout  int    `arg:"timeout" default:"5" doc:"Seconds to wait for the host."`
	HashType string `arg:"fingerprint_hash_type" doc:"Digest of fingerprints; sha256 by default."`
}

// Receive asks a host for its keys through ssh-keyscan.
func (s Scan) Receive(ctx context.Context, run func(context.Context, command.Spec) (command.Result, error), host string) (keys []HostKey, err error) {
	args := []string{"ssh-keyscan", "-T", strconv.Itoa(s.Timeout)}
	if s.Port != 0 {
		args = append(args, "-p", strconv.Itoa(s.Port))
	}
	if s.Enc != "" {
		args = append(args, "-t", s.Enc)
	}
	if s.Hashed {
		args = append(args, "-H")
	}
	result, err := run(ctx, command.Spec{Args: append(args, "--", host)})
	for line := range strings.Lines(result.Stdout) {
		if key, ok := parseHostKey(line, s.HashType); ok {
			keys = append(keys, key)
		}
	}
	return keys, err
}

// KnownHosts returns the path of a user's known hosts, or the system's, unless one is given.
func KnownHosts(user, given string) string {
	if user == "" {
		return cmp.Or(given, "/etc/ssh/ssh_known_hosts")
	}
	return cmp.Or(given, ".ssh/known_hosts")
}

// OrNone returns keys as Salt does: None in place of an empty list.
func OrNone(keys []HostKey) any {
	if len(keys) == 0 {
		return nil
	}
	return keys
}

// HostRequest says which keys of a host to record.
type HostRequest struct {
	Fingerprint string `arg:"fingerprint" doc:"The host must offer a key with this fingerprint, in hex or as SHA256:base64. Only that key is recorded."`
	Key         string `arg:"key" doc:"The key in base64, so that the host is not asked."`
	Scan
}

// Check refuses arguments that contradict each other.
func (r HostRequest) Check() error {
	if r.Key != "" && r.Fingerprint != "" {
		return errors.New(`Specify either "key" or "fingerprint", not both.`)
	} else if r.Key != "" && r.Enc == "" {
		return errors.New(`Required argument "enc" if using "key" argument.`)
	} else if r.Key != "" {
		return Key{Enc: r.Enc, Data: r.Key}.Check()
	}
	return nil
}

func (r HostRequest) accepts(key HostKey) bool {
	raw, _ := base64.StdEncoding.DecodeString(key.Key)
	digest := sha256.Sum256(raw)
	return r.Key == key.Key || r.Key == "" && (r.Fingerprint == "" || strings.EqualFold(r.Fingerprint, key.Fingerprint) ||
		strings.TrimPrefix(r.Fingerprint, "SHA256:") == base64.RawStdEncoding.EncodeToString(digest[:]))
}

// Need judges by the file alone.
func (r HostRequest) Need(f *File, host string) Need {
	switch known := f.HostKeys(Address(host, r.Port), r.HashType); {
	case known == nil:
		return Add
	case slices.ContainsFunc(known, r.accepts):
		return Exists
	}
	return Update
}

// Apply records the keys, asking the host unless they are given or a pinned one is known. saved is nil if nothing changed.
func (r HostRequest) Apply(ctx context.Context, run func(context.Context, command.Spec) (command.Result, error), f *File, host string) (old, saved []HostKey, err error) {
	address := Address(host, r.Port)
	if old = f.HostKeys(address, r.HashType); r.Key+r.Fingerprint != "" && r.Need(f, host) == Exists {
		return old, nil, nil
	}
	if strings.ContainsFunc(host, unicode.IsSpace) {
		return nil, nil, fmt.Errorf("%q is not a host name", host)
	}
	if saved = []HostKey{{Hostname: address, Key: r.Key, Enc: r.Enc}}; r.Key == "" {
		if saved, err = r.Receive(ctx, run, host); saved == nil {
			return nil, nil, cmp.Or(err, errors.New("Unable to receive remote host keys"))
		}
	} else if saved[0].Enc, err = FullEnc(r.Enc); err != nil {
		return nil, nil, err
	} else if r.Hashed {
		saved[0].Hostname = Hash(address)
	}
	if saved = slices.DeleteFunc(saved, func(key HostKey) bool { return !r.accepts(key) }); len(saved) == 0 {
		return nil, nil, errors.New("Remote host public keys found but none of their fingerprints match the one you have provided")
	}
	isNew := func(key HostKey) bool {
		return !slices.ContainsFunc(old, func(known HostKey) bool { return known.Key == key.Key })
	}
	if !slices.ContainsFunc(saved, isNew) {
		return old, nil, nil
	}
	enc := ""
	if r.Enc != "" {
		enc = saved[0].Enc
	}
	f.SetHostKeys(address, enc, saved)
	return old, saved, f.Save()
}
