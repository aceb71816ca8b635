// Package files fetches what states and templates name by URL: salt:// from
// the master or from local roots, http and https, and local paths.
//
// Fetched files are kept in cachedir, in Salt's layout. A file appears there
// whole or not at all, and one from a master only once its hash is right.
package files

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// Hash is a file's digest in hex, and the name of its algorithm.
type Hash struct {
	Sum  string `salt:"hsum"`
	Type string `salt:"hash_type"`
}

// Listing names one of the lists that a Source gives, by its request.
type Listing string

// The listings.
const (
	ListFiles     Listing = "_file_list"
	ListDirs      Listing = "_dir_list"
	ListEmptyDirs Listing = "_file_list_emptydirs"
)

// Source serves salt://. For a missing file its errors wrap fs.ErrNotExist.
type Source interface {
	Envs(ctx context.Context) ([]string, error)
	List(ctx context.Context, what Listing, saltenv, prefix string) ([]string, error)
	Symlinks(ctx context.Context, saltenv, prefix string) (map[string]string, error)
	Hash(ctx context.Context, saltenv, path string) (Hash, error)
	// Mode returns the st_mode of the file on the server.
	Mode(ctx context.Context, saltenv, path string) (int, error)
	Copy(ctx context.Context, w io.Writer, saltenv, path string) error
}

// Client fetches files. Its methods take a URL and a saltenv; "?saltenv=X" in
// a salt:// URL wins, and an empty saltenv is base. For a missing file the
// error wraps fs.ErrNotExist. A Client is safe for concurrent use.
type Client struct {
	Source Source
	config *config.Minion
}

// New returns a client for salt:// files from source.
func New(cfg *config.Minion, source Source) *Client { return &Client{Source: source, config: cfg} }

// ParseSalt takes a salt:// URL apart.
func ParseSalt(location, saltenv string) (env, path string, ok bool) {
	rest, ok := strings.CutPrefix(location, "salt://")
	env, path = fileserver.SplitQuery(cmp.Or(saltenv, "base"), rest)
	return env, strings.TrimLeft(path, "/"), ok
}

// IsWeb reports whether location is an http or https URL.
func IsWeb(location string) bool {
	return strings.HasPrefix(location, "http://") || strings.HasPrefix(location, "https://")
}

// Redact returns location without the password that it may hold.
func Redact(location string) string {
	if u, err := url.Parse(location); err == nil && u.User != nil {
		u.User = url.User("<redacted>")
		return strings.Replace(u.String(), "%3Credacted%3E", "<redacted>", 1)
	}
	return location
}

func missing(location string) error { return fmt.Errorf("%s: %w", Redact(location), fs.ErrNotExist) }

// localPath returns the path that a location with no remote scheme names.
func localPath(location string) (string, error) {
	path := strings.TrimPrefix(location, "file://")
	if scheme, _, found := strings.Cut(path, "://"); found && !strings.Contains(scheme, "/") {
		return "", fmt.Errorf("cannot fetch %s: Natron does not implement the %s protocol; use salt, http, https or file", Redact(location), scheme)
	}
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("Path '%s' is not absolute", path)
	}
	_, err := os.Stat(path)
	return path, err
}

// CachePath returns where a remote file is kept, whether or not it is there.
func (c *Client) CachePath(location, saltenv string) (string, error) {
	env, path, isSalt := ParseSalt(location, saltenv)
	folder := "files"
	if !isSalt {
		u, err := url.Parse(location)
		if err != nil {
			return "", errors.New("the source is not a valid URL") // its text may hold a password
		}
		folder, env, path = "extrn_files", cmp.Or(saltenv, "base"), strings.ReplaceAll(u.Host, ":", "")+u.Path
		if u.Path == "" || strings.HasSuffix(u.Path, "/") {
			path += "/index"
		}
		if u.RawQuery != "" {
			query := strings.ReplaceAll(u.RawQuery, "/", "%2F")
			if len(query) > 64 { // a signed URL would not fit in a file name
				sum := sha256.Sum256([]byte(query))
				query = hex.EncodeToString(sum[:16])
			}
			path += "-" + query
		}
	}
	if !filepath.IsLocal(env) || !filepath.IsLocal(path) {
		return "", missing(location)
	}
	return filepath.Join(c.config.Cachedir, folder, env, path), nil
}

// Path returns a local file with the content at location, for reading only.
// It copies nothing that is on this host already.
func (c *Client) Path(ctx context.Context, location, saltenv string) (string, error) {
	if local, ok := c.Source.(*Local); ok {
		if env, path, isSalt := ParseSalt(location, saltenv); isSalt {
			file, err := local.find(env, path)
			if err != nil {
				return "", err
			}
			return file.Path, nil
		}
	}
	return c.Cache(ctx, location, saltenv)
}

// Cache brings the cached copy up to date and returns its path. A local path is returned as it is.
func (c *Client) Cache(ctx context.Context, location, saltenv string) (string, error) {
	if IsWeb(location) {
		return c.Download(ctx, location, saltenv, WebOptions{})
	}
	env, path, isSalt := ParseSalt(location, saltenv)
	if !isSalt {
		return localPath(location)
	}
	dest, err := c.CachePath(location, saltenv)
	if err != nil {
		return "", err
	}
	want, err := c.Source.Hash(ctx, env, path)
	if err != nil {
		return "", err
	}
	if have, err := HashFile(dest, want.Type); err == nil && have == want {
		return dest, nil
	}
	return dest, c.store(dest, func(w io.Writer) error {
		digest, err := fileserver.NewHash(want.Type)
		if err != nil {
			return err
		}
		if err := c.Source.Copy(ctx, io.MultiWriter(w, digest), env, path); err != nil {
			return err
		}
		if hex.EncodeToString(digest.Sum(nil)) != want.Sum {
			return fmt.Errorf("%s changed on the server while it was fetched; try again", location)
		}
		return nil
	})
}

// store writes a file of the cache. What was a folder on the server may now be
// a file, and the reverse, so whatever stands in the way is removed.
func (c *Client) store(dest string, write func(io.Writer) error) error {
	dir := filepath.Dir(dest)
	for parent := dir; len(parent) > len(c.config.Cachedir); parent = filepath.Dir(parent) {
		if info, err := os.Lstat(parent); err == nil && info.Mode().IsRegular() {
			os.Remove(parent)
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot write the file cache: %w", err)
	}
	temp, err := os.CreateTemp(dir, ".part-")
	if err != nil {
		return fmt.Errorf("cannot write the file cache: %w", err)
	}
	defer os.Remove(temp.Name())
	if err := cmp.Or(write(temp), temp.Close()); err != nil {
		return err
	}
	if info, err := os.Lstat(dest); err == nil && info.IsDir() {
		os.RemoveAll(dest)
	}
	return os.Rename(temp.Name(), dest)
}

// Text returns the content at location, up to fileserver.MaxTextSize, and the local path it was read from.
func (c *Client) Text(ctx context.Context, location, saltenv string) (text, path string, err error) {
	if path, err = c.Path(ctx, location, saltenv); err != nil {
		return "", "", err
	}
	if info, err := os.Stat(path); err == nil && info.Size() > fileserver.MaxTextSize {
		return "", "", fmt.Errorf("%s has %d bytes, and at most %d MiB are read as text", Redact(strings.Replace(location, "://|", "://", 1)), info.Size(), fileserver.MaxTextSize>>20)
	}
	text, err = textfile.Read(path)
	return text, path, err
}

// Hash returns the digest of the file at location. For salt:// the server
// chooses the algorithm and nothing is fetched; otherwise it is hash_type.
func (c *Client) Hash(ctx context.Context, location, saltenv string) (Hash, error) {
	if env, path, isSalt := ParseSalt(location, saltenv); isSalt {
		return c.Source.Hash(ctx, env, path)
	}
	path, err := c.Cache(ctx, location, saltenv)
	if err != nil {
		return Hash{}, err
	}
	return HashFile(path, c.config.HashType)
}

// HashFile returns the digest of a local file.
func HashFile(path, hashType string) (Hash, error) {
	sum, err := fileserver.HashFile(path, hashType)
	if err != nil {
		return Hash{}, err
	}
	return Hash{sum, hashType}, nil
}
