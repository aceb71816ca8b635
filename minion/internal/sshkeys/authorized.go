// Package sshkeys reads and edits OpenSSH's authorized_keys and known_hosts
// files. Lines that it does not understand are kept as they are.
package sshkeys

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// Key is one line of authorized_keys.
type Key struct {
	Options            []string
	Enc, Data, Comment string
}

var keyLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:((?:[^\s"]|"(?:[^"\\]|\\.)*")+)\s+)?((?:sk-)?(?:ssh-|ecdsa-|rsa-sha2-)[\w@.-]+)\s+(\S+)(?:\s+(.*))?$`)
})

// ParseKey reads a whole line of authorized_keys.
func ParseKey(line string) (Key, bool) {
	parts := keyLine().FindStringSubmatch(strings.TrimSpace(line))
	if parts == nil || strings.HasPrefix(parts[0], "#") {
		return Key{}, false
	}
	key := Key{Enc: parts[2], Data: parts[3], Comment: parts[4]}
	if parts[1] != "" {
		key.Options = strings.Split(parts[1], ",")
	}
	return key, true
}

// ParseKeys returns the valid keys in a file's text.
func ParseKeys(text string) (keys []Key) {
	for line := range strings.Lines(text) {
		if key, ok := ParseKey(line); ok && key.Check() == nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// FullEnc returns OpenSSH's name for a key type such as rsa or ed25519.
func FullEnc(enc string) (string, error) {
	switch enc {
	case "r", "rsa":
		return "ssh-rsa", nil
	case "d", "dsa", "dss":
		return "ssh-dss", nil
	case "e", "ecdsa":
		return "ecdsa-sha2-nistp256", nil
	case "ed25519":
		return "ssh-ed25519", nil
	}
	if key, ok := ParseKey(enc + " key"); !ok || key.Enc != enc {
		return "", fmt.Errorf("Incorrect encryption key type '%s'.", enc)
	}
	return enc, nil
}

// ErrInvalid is Salt's sentence for a key that cannot be one line of the file.
var ErrInvalid = errors.New("Invalid public ssh key, most likely has spaces or invalid syntax")

// Check returns ErrInvalid unless the key is base64 and fits on one line.
func (k Key) Check() error {
	if _, err := base64.StdEncoding.DecodeString(k.Data); err != nil || k.Data == "" || strings.ContainsAny(k.String(), "\r\n") {
		return ErrInvalid
	}
	return nil
}

func (k Key) String() string {
	return strings.TrimLeft(strings.Join([]string{strings.Join(k.Options, ","), k.Enc, k.Data, k.Comment}, " "), " ")
}

// Fingerprint returns the digest of a key in base64, as hex with colons. The default type is sha256.
func Fingerprint(data, hashType string) (string, error) {
	hash, err := fileserver.NewHash(strings.ToLower(cmp.Or(hashType, "sha256")))
	if err != nil {
		return "", fmt.Errorf("The fingerprint_hash_type %s is not supported.", hashType)
	}
	raw, err := base64.StdEncoding.DecodeString(data)
	hash.Write(raw)
	return strings.ReplaceAll(fmt.Sprintf("% x", hash.Sum(nil)), " ", ":"), err
}

// File is a key file in memory.
type File struct {
	Path  string
	owner *account.User // nil for a file of the system
	lines []string
}

// ErrNoUser is wrapped by the error for a user that the host lacks.
var ErrNoUser = errors.New("does not exist")

// Open reads the file at path, which may be relative to the user's home and
// hold %h and %u. A missing file is empty. With no user, path must be absolute.
func Open(user, path string) (*File, error) {
	f := &File{Path: path}
	if user != "" {
		owner, ok := account.UserNamed(user)
		if !ok {
			return nil, fmt.Errorf("User '%s' %w", user, ErrNoUser)
		}
		f.owner, f.Path = &owner, strings.NewReplacer("%%", "%", "%h", owner.Home, "%u", user).Replace(path)
		if !filepath.IsAbs(f.Path) {
			f.Path = filepath.Join(owner.Home, f.Path)
		}
	} else if !filepath.IsAbs(path) {
		return nil, errors.New(`If not specifying a "user", specify an absolute "config".`)
	}
	// A user must not be able to point root at someone else's file.
	for _, part := range []string{filepath.Dir(f.Path), f.Path} {
		link, _ := fsedit.Stat(part, false)
		if target, _ := fsedit.Stat(part, true); link.Link && link.UID != 0 && (target.Link || target.UID != link.UID) {
			return nil, fmt.Errorf("%s is a link to something that its owner does not own; remove the link", part)
		}
	}
	text, err := fsedit.ReadText(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	f.lines = textedit.Lines(textedit.EndLine(text))
	return f, err
}

// Save writes the file. A new one, and its new folder, are private to the user.
func (f *File) Save() error {
	var perms fsedit.Perms
	if !fsedit.Exists(f.Path) {
		perms.Mode = fsedit.ModeOf(0o644)
		if f.owner != nil {
			if fsedit.Within(f.owner.Home, f.Path) && !fsedit.IsDir(f.owner.Home) {
				return errors.New("Failed to add the ssh key. Is the home directory available, and/or does the key file exist?")
			}
			if perms.Mode = fsedit.ModeOf(0o600); os.Geteuid() == 0 {
				perms.User, perms.Group = fsedit.Named(f.owner.UID), fsedit.Named(f.owner.GID)
			}
		}
		folder := filepath.Dir(f.Path)
		if err := fsedit.MakeFolder(filepath.Dir(folder), fsedit.Perms{}); err != nil {
			return err
		}
		if err := fsedit.MakeFolder(folder, fsedit.Perms{User: perms.User, Group: perms.Group, Mode: perms.Mode.ForFolders()}); err != nil {
			return err
		}
	}
	return fsedit.WriteText(f.Path, strings.Join(f.lines, ""), perms)
}

// Keys returns the authorized keys.
func (f *File) Keys() []Key { return ParseKeys(strings.Join(f.lines, "")) }

// Need is what a key needs to be in a file, in the words of ssh.check_key.
type Need string

// The needs.
const (
	Exists Need = "exists"
	Add    Need = "add"
	Update Need = "update"
)

// Put adds or updates a key in memory, and returns what that took.
func (f *File) Put(key Key) Need {
	need := Add
	for i, line := range f.lines {
		if have, ok := ParseKey(line); !ok || have.Data != key.Data {
			continue
		} else if !slices.Equal(strings.Fields(have.String()), strings.Fields(key.String())) {
			f.lines[i], need = key.String()+"\n", Update
		} else if need == Add {
			need = Exists
		}
	}
	if need == Add {
		f.lines = append(f.lines, key.String()+"\n")
	}
	return need
}

// Remove takes a key out in memory, and reports whether it was there.
func (f *File) Remove(data string) bool {
	before := len(f.lines)
	f.lines = slices.DeleteFunc(f.lines, func(line string) bool {
		key, ok := ParseKey(line)
		return ok && key.Data == data
	})
	return len(f.lines) < before
}
