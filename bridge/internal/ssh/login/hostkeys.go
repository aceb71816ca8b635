package login

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/natron-salt/natron/internal/sys/textfile"
)

// UnknownHostError says that no file holds a key of the host.
type UnknownHostError struct{ Host, KeyType, Fingerprint string }

func (e *UnknownHostError) Error() string {
	return fmt.Sprintf("The authenticity of host '%s' can't be established.\n%s key fingerprint is %s.", e.Host,
		e.KeyType, e.Fingerprint)
}

type hostKeyError struct{ text string }

func (e *hostKeyError) Error() string { return "Host key verification failed: " + e.text }

// knownHosts is a set of files. New keys go to the first.
type knownHosts struct {
	first string
	check ssh.HostKeyCallback
	// authorities are the @cert-authority lines, which check takes for keys of the hosts too.
	authorities map[place]bool

	mu    sync.Mutex
	added map[string]ssh.PublicKey
}

type place struct {
	file string
	line int
}

func readKnownHosts(files []string) (*knownHosts, error) {
	k := &knownHosts{first: files[0], authorities: map[place]bool{}, added: map[string]ssh.PublicKey{}}
	var present []string
	for _, file := range files {
		text, err := textfile.Read(file)
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, &hostKeyError{err.Error()}
		}
		present = append(present, file)
		for i, line := range strings.Split(text, "\n") {
			if strings.HasPrefix(strings.TrimSpace(line), "@cert-authority") {
				k.authorities[place{file, i + 1}] = true
			}
		}
	}
	var err error
	if k.check, err = knownhosts.New(present...); err != nil {
		return nil, &hostKeyError{err.Error() + "; mend or remove that line"}
	}
	return k, nil
}

// nobody is a key that no host has, so that a check of it lists those on record.
var nobody, _ = ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))

// onRecord returns a host's own keys, and whether some authority may vouch for it.
func (k *knownHosts) onRecord(name string) (keys []knownhosts.KnownKey, hasAuthority bool) {
	listed, ok := errors.AsType[*knownhosts.KeyError](k.check(name, &net.TCPAddr{}, nobody))
	if !ok {
		return nil, false
	}
	all := len(listed.Want)
	keys = slices.DeleteFunc(listed.Want, func(key knownhosts.KnownKey) bool {
		return k.authorities[place{key.Filename, key.Line}]
	})
	return keys, len(keys) < all
}

// withoutPort is the name under which OpenSSH looks next, if it has no key for a host at its port.
func withoutPort(name string) string {
	host, _, _ := net.SplitHostPort(name)
	return net.JoinHostPort(host, "22")
}

// hostKeyCheck also returns the algorithms to ask for: first those of the keys on record, or another would look like a
// change.
func (d *Dialer) hostKeyCheck(r route) (ssh.HostKeyCallback, []string, error) {
	algorithms := r.algorithms("HostKeyAlgorithms",
		append([]string{ssh.KeyAlgoED25519}, ssh.SupportedAlgorithms().HostKeys...))
	if d.options.NoHostKeys {
		return ssh.InsecureIgnoreHostKey(), algorithms, nil
	}
	files := strings.Fields(cmp.Or(r.get("UserKnownHostsFile"), "~/.ssh/known_hosts ~/.ssh/known_hosts2"))
	if d.options.KnownHostsFile != "" && r.given["userknownhostsfile"] == nil {
		files = []string{d.options.KnownHostsFile}
	}
	files = append(files, strings.Fields(cmp.Or(r.get("GlobalKnownHostsFile"), "/etc/ssh/ssh_known_hosts"))...)
	for i, file := range files {
		files[i] = r.expand(file)
		if file == "none" {
			files[i] = os.DevNull
		}
	}
	known, err := d.hostKeys.get(strings.Join(files, "\x00"), func() (*knownHosts, error) {
		return readKnownHosts(files)
	})
	if err != nil {
		return nil, nil, err
	}
	name := strings.ToLower(r.address())
	if alias := r.get("HostKeyAlias"); alias != "" {
		name = net.JoinHostPort(alias, "22")
	}
	keys, hasAuthority := known.onRecord(name)
	if len(keys) == 0 && !hasAuthority {
		keys, hasAuthority = known.onRecord(withoutPort(name))
	}
	rank := func(algorithm string) int {
		certificate := strings.Contains(algorithm, "-cert-")
		switch {
		case certificate && hasAuthority:
			return 0
		case certificate:
			return 3
		case slices.ContainsFunc(keys, func(k knownhosts.KnownKey) bool {
			return k.Key.Type() == algorithm || k.Key.Type() == ssh.KeyAlgoRSA && strings.HasPrefix(algorithm, "rsa-")
		}):
			return 1
		}
		return 2
	}
	slices.SortStableFunc(algorithms, func(a, b string) int { return rank(a) - rank(b) })
	acceptNew := d.options.AcceptNew || slices.Contains([]string{"no", "off", "accept-new"},
		strings.ToLower(r.get("StrictHostKeyChecking")))
	return func(_ string, _ net.Addr, key ssh.PublicKey) error {
		return known.judge(name, key, acceptNew, r.is("HashKnownHosts", "yes"))
	}, algorithms, nil
}

// trusts reports whether the lines for one name hold the key, or the authority of its certificate, if there is one.
func (k *knownHosts) trusts(name string, key ssh.PublicKey, certificate *ssh.Certificate) bool {
	keys, _ := k.onRecord(name)
	return certificate != nil && k.check(name, &net.TCPAddr{}, certificate) == nil ||
		slices.ContainsFunc(keys, func(known knownhosts.KnownKey) bool { return sameKey(known.Key, key) })
}

func (k *knownHosts) judge(name string, key ssh.PublicKey, acceptNew, hashed bool) error {
	shown := knownhosts.Normalize(name)
	involved := []ssh.PublicKey{key}
	certificate, _ := key.(*ssh.Certificate)
	if certificate != nil {
		key = certificate.Key
		involved = []ssh.PublicKey{certificate.Key, certificate.SignatureKey}
	}
	for _, one := range involved {
		if bad, ok := errors.AsType[*knownhosts.RevokedError](k.check(name, &net.TCPAddr{}, one)); ok {
			return &hostKeyError{fmt.Sprintf(
				"the key of %s, or its authority, is revoked in %s:%d: give the host a new one", shown,
				bad.Revoked.Filename, bad.Revoked.Line)}
		}
	}
	switch keys, _ := k.onRecord(name); {
	case k.trusts(name, key, certificate):
		return nil
	case len(keys) > 0:
		old := keys[0]
		return &hostKeyError{fmt.Sprintf("the key of %s has changed to %s, from that in %s:%d. Someone may be posing "+
			"as the host. If you expect the change, run: ssh-keygen -f '%s' -R '%s'",
			shown, ssh.FingerprintSHA256(key), old.Filename, old.Line, old.Filename, shown)}
	case k.trusts(withoutPort(name), key, certificate):
		return nil
	case !acceptNew:
		kind, _, _ := strings.Cut(strings.TrimPrefix(key.Type(), "ssh-"), "-")
		return &UnknownHostError{shown, strings.ToUpper(kind), ssh.FingerprintSHA256(key)}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if first := k.added[name]; first != nil && !sameKey(first, key) {
		return &hostKeyError{shown + " has shown two different keys"}
	} else if first != nil {
		return nil
	}
	if hashed {
		shown = knownhosts.HashHostname(shown)
	}
	if err := appendLine(k.first, shown+" "+string(ssh.MarshalAuthorizedKey(key))); err != nil {
		return &hostKeyError{"the new key cannot be recorded: " + err.Error() + "; set known_hosts_file"}
	}
	k.added[name] = key
	return nil
}

func appendLine(path, line string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		var last [1]byte
		if _, err := file.ReadAt(last[:], info.Size()-1); err == nil && last[0] != '\n' {
			line = "\n" + line
		}
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
