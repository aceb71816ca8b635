// Package wheel holds Salt's wheel functions, which manage keys and read the
// master's settings. salt-key is a front for the same operations.
package wheel

import (
	"cmp"
	"context"
	"crypto"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// Env is what wheel functions work with. Making keys needs no Conn.
type Env struct {
	Config *config.Master
	Conn   *bus.Conn
	Caller bus.Caller // for the audit trail
}

// Change changes keys, and enters in the audit trail who did.
func (e Env) Change(ctx context.Context, change bus.KeyChange) (bus.KeyList, error) {
	changed, err := bus.ChangeKeys.Call(ctx, e.Conn, change)
	if len(changed) == 0 {
		return changed, err
	}
	fingerprints := value.NewDict()
	for _, folder := range bus.Folders() {
		for _, id := range SortedIDs(changed[folder]) {
			if fingerprints.Set(id, nil); change.Keys[folder][id] != "" {
				fingerprints.Set(id, wire.Fingerprint(change.Keys[folder][id], crypto.SHA256))
			}
		}
	}
	_, err = bus.Audit.Call(context.WithoutCancel(ctx), e.Conn, bus.NewAuditEntry(bus.AuditKey, e.Caller, "act", string(change.Action), "keys", fingerprints))
	if err == nil || errors.Is(err, bus.ErrNoService) { // no master is running
		return changed, nil
	}
	return changed, fmt.Errorf("the keys were changed, but the audit trail lacks the entry: %w", err)
}

// local is the heading of the master's own keys.
const local bus.Folder = "local"

// Match returns the keys whose id matches one of the globs in a text, which commas separate.
func (e Env) Match(ctx context.Context, match string, withLocal bool) (bus.KeyList, error) {
	globs := strings.Split(match, ",")
	list, err := bus.ListKeys.Call(ctx, e.Conn, bus.KeyQuery{Globs: append(globs, match), PEM: true})
	if err != nil || !withLocal {
		return list, err
	}
	if list == nil {
		list = bus.KeyList{}
	}
	entries, err := os.ReadDir(e.Config.PKIDir)
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(name); ext != ".pub" && ext != ".pem" || !slices.ContainsFunc(globs, func(g string) bool { return fnmatch.Match(g, name) }) {
			continue
		}
		if text, unreadable := os.ReadFile(filepath.Join(e.Config.PKIDir, name)); unreadable == nil { // not a dangling link
			list.Add(local, name, string(text))
		}
	}
	return list, err
}

// SortedIDs returns the ids of one folder in Salt's order, which ignores case.
func SortedIDs(keys map[bus.MinionID]string) []bus.MinionID {
	return slices.SortedFunc(maps.Keys(keys), func(a, b string) int {
		return cmp.Or(strings.Compare(strings.ToLower(a), strings.ToLower(b)), strings.Compare(a, b))
	})
}

// Names returns the ids by folder. The folders in always are there even if empty.
func Names(list bus.KeyList, always ...bus.Folder) *value.Dict {
	d := value.NewDict()
	for _, folder := range append(bus.Folders(), local) {
		if len(list[folder]) > 0 || slices.Contains(always, folder) {
			d.Set(string(folder), value.StringList(SortedIDs(list[folder])))
		}
	}
	return d
}

// Texts returns what show makes of each key, by folder and id.
func Texts(list bus.KeyList, show func(pem string) string) *value.Dict {
	d := Names(list)
	for folder := range d.All() {
		keys, texts := list[bus.Folder(value.Str(folder))], value.NewDict()
		for _, id := range SortedIDs(keys) {
			texts.Set(id, show(keys[id]))
		}
		d.Set(folder, texts)
	}
	return d
}

// Fingerprints returns those of the matching keys, the master's own among them.
func (e Env) Fingerprints(ctx context.Context, match, hashType string) (*value.Dict, error) {
	hash, err := wire.HashNamed(cmp.Or(hashType, e.Config.HashType))
	if err != nil {
		return nil, err
	}
	list, err := e.Match(ctx, match, true)
	return Texts(list, func(pem string) string { return wire.Fingerprint(pem, hash) }), err
}

// FoldersNamed returns the folders that the argument of salt-key -l stands for.
func FoldersNamed(word string) []bus.Folder {
	for prefix, folders := range map[string][]bus.Folder{
		"acc": {bus.FolderAccepted}, "pre": {bus.FolderPending}, "un": {bus.FolderPending},
		"rej": {bus.FolderRejected}, "den": {bus.FolderDenied}, "all": bus.Folders(),
	} {
		if strings.HasPrefix(word, prefix) {
			return folders
		}
	}
	return nil
}

// Only returns the keys of some folders.
func Only(list bus.KeyList, folders ...bus.Folder) bus.KeyList {
	kept := bus.KeyList{}
	for _, folder := range folders {
		if len(list[folder]) > 0 {
			kept[folder] = list[folder]
		}
	}
	return kept
}

// Include says which folders an acceptance or a rejection takes keys from, besides the pending one.
type Include struct{ Accepted, Rejected, Denied bool }

// Sources returns the folders that an action works on.
func (i Include) Sources(action bus.KeyAction) []bus.Folder {
	if action == bus.DeleteKey {
		return bus.Folders()
	}
	folders := []bus.Folder{bus.FolderPending}
	if i.Accepted && action == bus.RejectKey {
		folders = append(folders, bus.FolderAccepted)
	}
	if i.Rejected && action == bus.AcceptKey {
		folders = append(folders, bus.FolderRejected)
	}
	if i.Denied {
		folders = append(folders, bus.FolderDenied)
	}
	return folders
}

// GenerateKeys makes a key pair as dir/name.pem and .pub, unless it is there, and returns its fingerprint.
func (e Env) GenerateKeys(dir, name string, bits int) (string, error) {
	stem := filepath.Join(dir, name)
	pair, err := wire.ReadPrivateKey(stem+".pem", "")
	if errors.Is(err, os.ErrNotExist) {
		if pair, err = wire.GenerateKey(bits); err == nil {
			err = errors.Join(os.MkdirAll(dir, 0o755), pair.Write(stem, ""))
		}
	}
	if err != nil {
		return "", err
	}
	hash, err := wire.HashNamed("sha256")
	return wire.Fingerprint(pair.Public.PEM, hash), err
}

// Signing are the settings of GenerateSignature. Empty paths are those in pki_dir.
type Signing struct {
	Private, Public, Dir string
	AutoCreate           bool
	Bits                 int
}

// GenerateSignature signs the master's public key for master_use_pubkey_signature, and returns the file it wrote.
func (e Env) GenerateSignature(s Signing) (string, error) {
	cfg := e.Config
	public, err := wire.ReadPublicKey(cmp.Or(s.Public, cfg.Keyring().PairStem()+".pub"))
	if err != nil {
		return "", fmt.Errorf("no usable public key: %w", err)
	}
	stem := filepath.Join(cfg.PKIDir, cfg.MasterSignKeyName)
	signer, err := wire.ReadPrivateKey(cmp.Or(s.Private, stem+".pem"), cfg.SigningKeyPass)
	if errors.Is(err, os.ErrNotExist) && s.Private == "" && s.AutoCreate {
		if signer, err = wire.GenerateKey(cmp.Or(s.Bits, cfg.Keysize)); err == nil {
			err = signer.Write(stem, cfg.SigningKeyPass)
		}
	}
	if err != nil {
		return "", fmt.Errorf("no usable signing key: %w; name one with --priv, or make one with --auto-create", err)
	}
	signature, err := signer.Sign(wire.PKCS1v15SHA1, []byte(public.PEM))
	if err != nil {
		return "", err
	}
	path := filepath.Join(cmp.Or(s.Dir, cfg.PKIDir), cfg.MasterPubkeySignature)
	if _, err := os.Stat(path); err == nil {
		return "", fmt.Errorf("%s is there already: remove it first", path)
	}
	return path, atomicfile.Write(path, []byte(base64.StdEncoding.EncodeToString(signature)+"\n"), 0o644)
}
