package login

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// AgentForwarding stands in place of a key's path for the agent and the user's own keys.
const AgentForwarding = "agent-forwarding"

// EnsureKey makes a key pair unless path exists, and reports whether it did.
func EnsureKey(path string) (made bool, err error) {
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		return false, nil // a login tells why a key cannot be read
	}
	key, err := rsa.GenerateKey(rand.Reader, 3072)
	if err != nil {
		return false, err
	}
	block, err := ssh.MarshalPrivateKey(key, "salt-ssh")
	if err != nil {
		return false, err
	}
	aside := path + "." + rand.Text()
	defer os.Remove(aside)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return false, err
	}
	if err := atomicfile.Write(aside, pem.EncodeToMemory(block), 0o600); err != nil {
		return false, err
	}
	if err := os.Link(aside, path); errors.Is(err, os.ErrExist) { // another run was first
		return false, nil
	} else if err != nil {
		return false, err
	}
	public, err := ssh.NewPublicKey(&key.PublicKey)
	if err != nil {
		return false, err
	}
	return true, atomicfile.Write(path+".pub", []byte(AuthorizedLine(public)+"\n"), 0o644)
}

// AuthorizedLine returns a key as a line of authorized_keys.
func AuthorizedLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))) + " salt-ssh"
}

// Signer reads a private key, once.
func (d *Dialer) Signer(path, passphrase string) (ssh.Signer, error) {
	return d.signers.get(path+"\x00"+passphrase, func() (ssh.Signer, error) {
		read, err := textfile.Read(Home(path))
		if err != nil {
			return nil, err
		}
		text := []byte(read)
		signer, err := ssh.ParsePrivateKey(text)
		if locked := errors.As(err, new(*ssh.PassphraseMissingError)); locked && passphrase == "" {
			return nil, fmt.Errorf("%s needs a passphrase: give priv_passwd, or add the key to the agent", path)
		} else if locked {
			signer, err = ssh.ParsePrivateKeyWithPassphrase(text, []byte(passphrase))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return signer, nil
	})
}

func (a *attempt) readPublic(path string) ssh.PublicKey {
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		a.troubles = append(a.troubles, "A public key or certificate was not read: "+err.Error())
	}
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(text))
	return key
}

func (r route) agentSocket() string {
	switch socket := r.get("IdentityAgent"); socket {
	case "none":
		return ""
	case "", "SSH_AUTH_SOCK":
		return os.Getenv("SSH_AUTH_SOCK")
	default:
		return r.expand(os.ExpandEnv(socket))
	}
}

// attempt is one login. It remembers what to tell if the host refuses.
type attempt struct {
	*Dialer
	route
	tried, troubles []string
}

func (d *Dialer) newAttempt(r route) *attempt { return &attempt{Dialer: d, route: r} }

func (a *attempt) methods() (methods []ssh.AuthMethod) {
	allowed := func(method, option string) bool {
		order := a.get("PreferredAuthentications")
		return !a.is(option, "no") && (order == "" || slices.Contains(strings.Split(order, ","), method))
	}
	if allowed("publickey", "PubkeyAuthentication") {
		methods = append(methods, ssh.PublicKeysCallback(a.keys))
	}
	if a.Password != "" && allowed("password", "PasswordAuthentication") {
		methods = append(methods, ssh.PasswordCallback(func() (string, error) {
			a.tried = append(a.tried, "password")
			return a.Password, nil
		}))
	}
	if a.Password != "" && allowed("keyboard-interactive", "KbdInteractiveAuthentication") {
		methods = append(methods,
			ssh.KeyboardInteractive(func(_, _ string, questions []string, _ []bool) ([]string, error) {
				answers := make([]string, len(questions))
				if len(questions) == 1 && !slices.Contains(a.tried, "keyboard-interactive") {
					// A second question is not for the password.
					answers[0] = a.Password
					a.tried = append(a.tried, "keyboard-interactive")
				}
				return answers, nil
			}))
	}
	return methods
}

// keys returns the named keys first, so that a full agent does not use up the host's tries.
func (a *attempt) keys() (signers []ssh.Signer, _ error) {
	a.tried = append(a.tried, "publickey")
	paths := a.all("IdentityFile")
	hasKey := a.Key != "" && a.Key != AgentForwarding
	usual := len(paths) == 0 && (!hasKey || a.isJump)
	if usual {
		paths = []string{"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"}
	}
	if hasKey {
		paths = slices.Insert(paths, 0, a.Key)
	}
	held := a.agentKeys()
	add := func(signer ssh.Signer) {
		if !slices.ContainsFunc(signers, func(s ssh.Signer) bool {
			return sameKey(s.PublicKey(), signer.PublicKey())
		}) {
			signers = append(signers, signer)
		}
	}
	for _, path := range paths {
		named := path == a.Key
		path = a.expand(path)
		signer, err := a.Signer(path, a.Passphrase)
		if err != nil {
			public := a.readPublic(strings.TrimSuffix(path, ".pub") + ".pub")
			i := slices.IndexFunc(held, func(s ssh.Signer) bool {
				return public != nil && sameKey(s.PublicKey(), public)
			})
			if i < 0 {
				if named || !usual || !errors.Is(err, os.ErrNotExist) {
					a.troubles = append(a.troubles, "A key was not offered: "+err.Error())
				}
				continue
			}
			signer = held[i]
		}
		for _, file := range append(a.all("CertificateFile"), path+"-cert.pub") {
			if certificate, ok := a.readPublic(a.expand(file)).(*ssh.Certificate); ok {
				if certified, err := ssh.NewCertSigner(certificate, signer); err == nil { // else it is another key's
					add(certified)
				}
			}
		}
		add(signer)
	}
	if !a.IdentitiesOnly && !a.is("IdentitiesOnly", "yes") {
		for _, signer := range held {
			add(signer)
		}
	}
	return signers, nil
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

func (a *attempt) agentKeys() []ssh.Signer {
	socket := a.agentSocket()
	if socket == "" {
		return nil
	}
	held, err := a.agents.get(socket, func() ([]ssh.Signer, error) {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			return nil, err
		}
		a.atClose(conn.Close)
		return agent.NewClient(conn).Signers()
	})
	if err != nil {
		a.troubles = append(a.troubles, "The agent was not asked: "+err.Error())
	}
	return held
}

func (a *attempt) refusal() error {
	if len(a.tried) == 0 {
		a.troubles = append(a.troubles, "The host takes no key, and no password was given: use --askpass or passwd")
	}
	line := fmt.Sprintf("%s@%s: Permission denied (%s).", a.User, a.host, strings.Join(a.tried, ","))
	return &RefusedError{strings.Join(append([]string{line}, a.troubles...), "\n")}
}
