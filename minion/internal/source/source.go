// Package source finds the file that a state's source arguments name, and checks it against source_hash.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Options say how a source is verified and fetched.
type Options struct {
	Hash       string `arg:"source_hash" doc:"Digest of the source, as HEX or TYPE=HEX, or the location of a file of digests."`
	HashName   string `arg:"source_hash_name" doc:"The name to look for in a file of digests."`
	SkipVerify bool   `arg:"skip_verify" doc:"Take a web source without a digest."`
	VerifySSL  bool   `arg:"verify_ssl" default:"true" doc:"Check the web server's certificate."`
	UseETag    bool   `arg:"use_etag" doc:"Ask the web server whether the cached copy is current, in place of a digest."`
	KeepSource bool   `arg:"keep_source,alias=keep" default:"true" doc:"Leave the fetched file in the cache."`
}

// File is one chosen source.
type File struct {
	Options
	Location string
	client   *files.Client
	saltenv  string
	target   string     // the path that the source is for
	want     files.Hash // from source_hash, once it is read
	path     string     // once it is fetched and checked

	signatures Signatures
	functions  Caller
}

// Choose returns the source, or the first of a list that exists. An entry may be {location: digest}.
// target is the path that the source is for; a file of digests may list it under that name.
func Choose(ctx context.Context, client *files.Client, saltenv string, sources any, target string, opts Options) (*File, error) {
	candidate := func(entry any) *File {
		f := &File{Options: opts, Location: value.Str(entry), client: client, saltenv: saltenv, target: target}
		if d, _ := entry.(*value.Dict); d.Len() == 1 {
			location, _ := d.At(0)
			f.Location, f.Hash = value.Str(location), cmp.Or(d.Text(location), opts.Hash)
		}
		return f
	}
	entries, isList := value.Items(sources)
	if !isList {
		return candidate(sources), nil
	}
	for _, entry := range entries {
		if f := candidate(entry); f.IsLocal() && fsedit.Exists(f.localPath()) {
			return f, nil
		} else if f.IsLocal() {
			continue
		} else if err := f.probe(ctx); err == nil {
			return f, nil
		} else if !errors.Is(err, fs.ErrNotExist) && !f.IsWeb() {
			return nil, err // a master that does not answer must not make a later source win
		}
	}
	return nil, errors.New("none of the specified sources were found")
}

func (f *File) probe(ctx context.Context) error {
	if !f.IsWeb() {
		_, err := f.client.Hash(ctx, f.Location, f.saltenv)
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, f.Location, nil)
	if err != nil {
		return err
	}
	response, err := f.client.HTTP(!f.VerifySSL).Do(request)
	if err != nil {
		return err
	}
	if response.Body.Close(); response.StatusCode >= http.StatusBadRequest {
		return fs.ErrNotExist
	}
	return nil
}

// IsWeb reports whether the source is on a web server.
func (f *File) IsWeb() bool { return files.IsWeb(f.Location) }

// IsLocal reports whether the source is a path on this host.
func (f *File) IsLocal() bool { return IsLocal(f.Location) }

// IsLocal reports whether a location is a path on this host.
func IsLocal(location string) bool {
	return strings.HasPrefix(location, "file://") || !strings.Contains(location, "://")
}

// IsTarget reports whether the source is the very file that it is for, under whatever name.
func (f *File) IsTarget() bool {
	if !f.IsLocal() {
		return false
	}
	source, err := os.Stat(f.localPath())
	target, otherErr := os.Stat(f.target)
	return err == nil && otherErr == nil && os.SameFile(source, target)
}

// Unverifiable reports whether the source is on the web, and the state says nothing on how to trust it.
func (f *File) Unverifiable() bool { return f.Hash == "" && f.IsWeb() && !f.SkipVerify && !f.UseETag }

func (f *File) localPath() string {
	return fsedit.ExpandUser(strings.TrimPrefix(f.Location, "file://"))
}

// String returns the location without any password.
func (f *File) String() string { return files.Redact(f.Location) }

func (f *File) explain(err error) error {
	switch {
	case err != nil && f.IsWeb():
		return fmt.Errorf("Failed to cache %s: %w", f, err)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case f.IsLocal():
		return fmt.Errorf("Local file source %s does not exist", f.localPath())
	}
	return fmt.Errorf("Source file %s not found in saltenv '%s'", f, f.saltenv)
}

// Wanted returns the digest that source_hash demands; the zero Hash if it demands none.
func (f *File) Wanted(ctx context.Context) (files.Hash, error) {
	if f.Unverifiable() {
		return f.want, fmt.Errorf("Unable to verify upstream hash of source file %s, please set source_hash or set skip_verify to True", f)
	}
	var err error
	if f.Hash != "" && !f.SkipVerify && f.want.Sum == "" {
		f.want, err = f.readHash(ctx)
	}
	return f.want, err
}

// Digest returns a digest of the content, without fetching that where it can.
func (f *File) Digest(ctx context.Context) (files.Hash, error) {
	if want, err := f.Wanted(ctx); err != nil || want.Sum != "" {
		return want, err
	}
	if !f.IsWeb() && !f.IsLocal() {
		digest, err := f.client.Hash(ctx, f.Location, f.saltenv)
		return digest, f.explain(err)
	}
	path, err := f.Path(ctx)
	if err != nil {
		return files.Hash{}, err
	}
	return files.HashFile(path, "sha256")
}

// MismatchError says that a source is not what source_hash demands.
type MismatchError struct {
	Want, Have files.Hash
	Subject    string
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("Specified %s checksum for %s (%s) does not match actual checksum (%s)", e.Want.Type, e.Subject, e.Want.Sum, e.Have.Sum)
}

// Path returns a local file with the content, for reading only. It has passed the check against source_hash.
func (f *File) Path(ctx context.Context) (string, error) {
	if f.path != "" {
		return f.path, nil
	}
	want, err := f.Wanted(ctx)
	if err != nil {
		return "", err
	}
	check := func(path string) error {
		if _, err := os.Stat(path); err != nil || want.Sum == "" {
			return err
		}
		have, err := files.HashFile(path, want.Type)
		if err == nil && have.Sum != want.Sum {
			return &MismatchError{want, have, cmp.Or(f.target, f.String())}
		}
		return err
	}
	var path string
	switch {
	case f.IsLocal():
		path = f.localPath()
	case !f.IsWeb():
		path, err = f.client.Cache(ctx, f.Location, f.saltenv)
	default:
		if path, err = f.client.CachePath(f.Location, f.saltenv); err == nil && !f.UseETag && check(path) == nil {
			return f.accept(ctx, path)
		}
		path, err = f.client.Download(ctx, f.Location, f.saltenv, files.WebOptions{SkipVerify: !f.VerifySSL, UseETag: f.UseETag})
	}
	if err == nil {
		err = check(path)
	}
	if _, mismatch := errors.AsType[*MismatchError](err); mismatch {
		return "", err
	} else if err != nil {
		return "", f.explain(err)
	}
	return f.accept(ctx, path)
}

// accept is the last step of Path: the check of the signature.
func (f *File) accept(ctx context.Context, path string) (string, error) {
	if signature := f.signatures.Signature; value.Truth(signature) {
		if err := f.verify(ctx, f.Location, path, signature); err != nil {
			return "", SignatureError{err}
		}
	}
	f.path = path
	return path, nil
}

// Mode returns the mode that the source has where it lies. One on the web has none.
func (f *File) Mode(ctx context.Context) (fsedit.Mode, error) {
	if saltenv, path, ok := files.ParseSalt(f.Location, f.saltenv); ok {
		bits, err := f.client.Source.Mode(ctx, saltenv, path)
		return fsedit.ModeOf(uint32(bits)), f.explain(err)
	} else if f.IsLocal() {
		info, err := fsedit.Stat(f.localPath(), true)
		return info.Mode, f.explain(err)
	}
	return fsedit.Mode{}, nil
}

// Release removes the cached copy, unless keep_source is set.
func (f *File) Release() {
	if f.KeepSource || f.IsLocal() {
		return
	}
	if cached, err := f.client.CachePath(f.Location, f.saltenv); err == nil {
		os.Remove(cached)
	}
}
