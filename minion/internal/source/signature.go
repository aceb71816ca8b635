package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/files"
)

// Signatures say which OpenPGP signatures a source must have.
type Signatures struct {
	Signature     any    `arg:"signature" doc:"Location of the source's detached signature, or True if it holds one."`
	HashSignature any    `arg:"source_hash_sig" doc:"The same for the file of digests."`
	SignedByAny   any    `arg:"signed_by_any" doc:"Fingerprints, of which one must have signed."`
	SignedByAll   any    `arg:"signed_by_all" doc:"Fingerprints that must all have signed."`
	Keyring       string `arg:"keyring" doc:"The only keyring to use."`
	GnuPGHome     string `arg:"gnupghome" doc:"GnuPG's folder."`
	Backend       string `arg:"sig_backend" default:"gpg" doc:"The module whose function verify does the check."`
}

// Caller calls execution functions.
type Caller interface {
	Call(ctx context.Context, name string, args []any, kwargs *value.Dict) (any, error)
}

// SignatureError says that a source lacks the signatures that it must have.
type SignatureError struct{ error }

// Require makes Wanted and Path check the signatures.
func (f *File) Require(signatures Signatures, functions Caller) {
	f.signatures, f.functions = signatures, functions
}

// verify checks the signature of the local copy of a location. If it fails, the copies leave the cache.
func (f *File) verify(ctx context.Context, location, path string, signature any) error {
	s := f.signatures
	keywords := value.NewDict("filename", path, "signature", nil, "keyring", s.Keyring, "gnupghome", s.GnuPGHome,
		"signed_by_any", s.SignedByAny, "signed_by_all", s.SignedByAll)
	fetched := map[string]string{location: path}
	if signature != true {
		detached := value.NewList()
		for _, item := range value.AsList(signature) {
			local, err := f.fetchSmall(ctx, value.Str(item))
			if err != nil {
				return fmt.Errorf("Detached signature file %s not found: %w", files.Redact(value.Str(item)), err)
			}
			fetched[value.Str(item)] = local
			detached.Append(local)
		}
		keywords.Set("signature", detached)
		if detached.Len() == 1 {
			keywords.Set("signature", detached.Items[0])
		}
	}
	answer, err := f.functions.Call(ctx, s.Backend+".verify", nil, keywords)
	if err != nil {
		return fmt.Errorf("Cannot verify signatures with the %s module: %w", s.Backend, err)
	}
	verdict, _ := answer.(*value.Dict)
	if verdict.Get("res") == true {
		return nil
	}
	for origin, local := range fetched {
		if !IsLocal(origin) {
			os.Remove(local)
		}
	}
	return fmt.Errorf("The file's signature could not be verified: %s", verdict.Text("message"))
}

// clearSigned matches a whole clear-signed message, and captures its text.
var clearSigned = lazyregexp.New(
	`(?s)\A\s*-----BEGIN PGP SIGNED MESSAGE-----\r?\n(?:Hash: [\w, -]+\r?\n)*\r?\n(.*?)\n-----BEGIN PGP SIGNATURE-----`)

// signedText returns what the signature within a file covers. gpg accepts other text around that, which anybody could
// have added.
func signedText(text string) (string, error) {
	match := clearSigned().FindStringSubmatch(text)
	if match == nil || strings.Count(text, "-----BEGIN PGP") != 2 {
		return "", errors.New("The file's signature could not be verified: it must be one clear-signed message and no more")
	}
	return match[1], nil
}
