// Package wheel holds Salt's wheel functions, which manage keys and read the
// master's settings. salt-key is a front for the same operations.
//
// Keys change only through the keys service, and each change enters the audit trail under its caller's name.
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

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// Env is what wheel functions work with. Making keys needs no Conn.
type Env struct {
	Config *config.Master
	Conn   *rpc.Conn
	Caller subject.Caller // for the audit trail
}

// Change changes keys, and enters in the audit trail who did.
func (e Env) Change(ctx context.Context, change subject.KeyChange) (subject.KeyList, error) {
	change.Caller = e.Caller
	changed, err := subject.ChangeKeys.Call(ctx, e.Conn, change)
	if len(changed) == 0 {
		return changed, err
	}
	fingerprints := value.NewDict()
	for _, folder := range subject.Folders() {
		for _, id := range SortedIDs(changed[folder]) {
			fingerprints.Set(id, nil)
			if change.Keys[folder][id] != "" {
				fingerprints.Set(id, wire.Fingerprint(change.Keys[folder][id], crypto.SHA256))
			}
		}
	}
	_, err = subject.Audit.Call(context.WithoutCancel(ctx), e.Conn,
		subject.NewAuditEntry(subject.AuditKey, e.Caller, "act", string(change.Action), "keys", fingerprints))
	if err == nil || errors.Is(err, rpc.ErrNoService) { // no master is running
		return changed, nil
	}
	return changed, fmt.Errorf("the keys were changed, but the audit trail lacks the entry: %w", err)
}

// local is the heading of the master's own keys.
const local subject.Folder = "local"

// Match returns the keys whose id matches one of the globs in a text, which commas separate.
func (e Env) Match(ctx context.Context, match string, withLocal bool) (subject.KeyList, error) {
	globs := strings.Split(match, ",")
	list, err := subject.ListKeys.Call(ctx, e.Conn, subject.KeyQuery{Globs: append(globs, match), PEM: true})
	if err != nil || !withLocal {
		return list, err
	}
	if list == nil {
		list = subject.KeyList{}
	}
	entries, err := os.ReadDir(e.Config.PKIDir)
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(name); ext != ".pub" && ext != ".pem" ||
			!slices.ContainsFunc(globs, func(g string) bool { return fnmatch.Match(g, name) }) {
			continue
		}
		if text, unreadable := os.ReadFile(filepath.Join(e.Config.PKIDir, name)); unreadable == nil {
			// Not a dangling link.
			list.Add(local, name, string(text))
		}
	}
	return list, err
}

// SortedIDs returns the ids of one folder in Salt's order, which ignores case.
func SortedIDs(keys map[subject.MinionID]string) []subject.MinionID {
	return slices.SortedFunc(maps.Keys(keys), func(a, b string) int {
		return cmp.Or(strings.Compare(strings.ToLower(a), strings.ToLower(b)), strings.Compare(a, b))
	})
}

// Names returns the ids by folder. The folders in always are there even if empty.
func Names(list subject.KeyList, always ...subject.Folder) *value.Dict {
	d := value.NewDict()
	for _, folder := range append(subject.Folders(), local) {
		if len(list[folder]) > 0 || slices.Contains(always, folder) {
			d.Set(string(folder), value.StringList(SortedIDs(list[folder])))
		}
	}
	return d
}

// Texts returns what show makes of each key, by folder and id.
func Texts(list subject.KeyList, show func(pem string) string) *value.Dict {
	d := Names(list)
	for folder := range d.All() {
		keys := list[subject.Folder(value.Str(folder))]
		texts := value.NewDict()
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
func FoldersNamed(word string) []subject.Folder {
	for prefix, folders := range map[string][]subject.Folder{
		"acc": {subject.FolderAccepted}, "pre": {subject.FolderPending}, "un": {subject.FolderPending},
		"rej": {subject.FolderRejected}, "den": {subject.FolderDenied}, "all": subject.Folders(),
	} {
		if strings.HasPrefix(word, prefix) {
			return folders
		}
	}
	return nil
}

// Only returns the keys of some folders.
func Only(list subject.KeyList, folders ...subject.Folder) subject.KeyList {
	kept := subject.KeyList{}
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
func (i Include) Sources(action subject.KeyAction) []subject.Folder {
	if action == subject.DeleteKey {
		return subject.Folders()
	}
	folders := []subject.Folder{subject.FolderPending}
	if i.Accepted && action == subject.RejectKey {
		folders = append(folders, subject.FolderAccepted)
	}
	if i.Rejected && action == subject.AcceptKey {
		folders = append(folders, subject.FolderRejected)
	}
	if i.Denied {
		folders = append(folders, subject.FolderDenied)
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
