package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/keyring"
)

// stage is the temporary folder, which stands in for every folder that a master writes to.
type stage struct{ dir string }

// rehearse puts a master together. It knows no minion, unless withEstate gives it their keys and Salt's cache.
func (s stage) rehearse(ctx context.Context, real *config.Master, withEstate bool) (*daemon.Rehearsal, error) {
	dir, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		return nil, err
	}
	cfg := *real
	cfg.PKIDir, cfg.Cachedir, cfg.SockDir = filepath.Join(dir, "pki"), filepath.Join(dir, "cache"), dir
	cfg.ExtensionModules = s.extensions()
	cfg.Opts = real.Opts.Clone()
	cfg.Opts.Set("cachedir", cfg.Cachedir)
	cfg.Opts.Set("extension_modules", cfg.ExtensionModules)
	cfg.Opts.Set("gpg_keydir", s.gpgHome())
	cfg.Opts.Set("gpg_cache", true)
	cfg.Opts.Set("pillar_cache", false)
	err = errors.Join(os.Mkdir(cfg.PKIDir, 0o700), os.Mkdir(cfg.Cachedir, 0o700))
	if withEstate && err == nil {
		err = mirror(filepath.Join(real.PKIDir, "minions"), filepath.Join(cfg.PKIDir, "minions"), false)
		for _, bank := range []string{"minions", "grains", "pillar", "mine"} { // the master only reads these
			err = errors.Join(err, os.Symlink(filepath.Join(real.Cachedir, bank), filepath.Join(cfg.Cachedir, bank)))
		}
	}
	if err != nil {
		return nil, err
	}
	defer cfg.Opts.Set("cachedir", real.Cachedir) // git has its folder by then, and templates are to see the real one
	return daemon.Rehearse(ctx, &cfg, quiet)
}

func (s stage) extensions() string { return filepath.Join(s.dir, "extmods") }

// linkOthers links the executables of a folder into another, unless that has one of the name.
func linkOthers(from, to string) error {
	entries, _ := os.ReadDir(from) // there may be none
	err := os.MkdirAll(to, 0o700)
	for _, entry := range entries {
		source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		info, unreadable := os.Stat(source)
		isExecutable := unreadable == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
		if _, absent := os.Lstat(target); absent != nil && isExecutable {
			err = errors.Join(err, os.Symlink(source, target))
		}
	}
	return err
}

func (s stage) gpgHome() string { return filepath.Join(s.dir, "gpg") }

// mirrorGPG is needed since gpg leaves locks and sockets in its home. Its agent ends when the copy is removed.
func (s stage) mirrorGPG(cfg *config.Master) error {
	return mirror(cmp.Or(cfg.GPGKeydir, filepath.Join(cfg.Dir, "gpgkeys")), s.gpgHome(), true)
}

// loadKeys reads the master's own keys as a start does, which makes the files that are missing.
func (s stage) loadKeys(cfg *config.Master, accepted []string) error {
	options := cfg.Keyring()
	options.Dir = filepath.Join(s.dir, "keys")
	err := mirror(cfg.PKIDir, options.Dir, false)
	if len(accepted) > 0 {
		err = errors.Join(err, os.Symlink(filepath.Join(cfg.PKIDir, "minions"), filepath.Join(options.Dir, "minions")))
	}
	if err == nil {
		_, err = keyring.Load(options)
	}
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), options.Dir, cfg.PKIDir))
	}
	return nil
}

// mirror copies the files of a folder, if there is one. Private keys become links, so that no crash leaves a copy behind.
func mirror(from, to string, deep bool) error {
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	err = errors.Join(err, os.Mkdir(to, 0o700))
	for _, entry := range entries {
		name := entry.Name()
		source, target := filepath.Join(from, name), filepath.Join(to, name)
		switch info, broken := os.Stat(source); {
		case broken != nil:
		case info.IsDir() && deep && entry.IsDir():
			err = errors.Join(err, mirror(source, target, true))
		case !info.Mode().IsRegular(), strings.HasSuffix(name, ".lock"):
		case strings.HasSuffix(name, ".pem"), strings.HasSuffix(name, ".key"), name == "secring.gpg":
			absolute, _ := filepath.Abs(source)
			err = errors.Join(err, os.Symlink(absolute, target))
		default:
			text, fault := os.ReadFile(source)
			err = errors.Join(err, fault, os.WriteFile(target, text, 0o600), os.Chtimes(target, info.ModTime(), info.ModTime()))
		}
	}
	return err
}
