package localclient

import (
	"crypto"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The files of a job, as salt/returners/local_cache.py lays them out. Each minion has a folder with the last two.
const (
	jidFile     = "jid"
	loadFile    = ".load.p"
	minionsFile = ".minions.p"
	returnFile  = "return.p"
	outFile     = "out.p"
	// copyMark is the field of a load that tells Natron's copy from a job of salt-master.
	copyMark = "natron_copy"
	// maxFile bounds a file that is read.
	maxFile = 256 << 20
)

// cache is Salt's job cache. Its files are only a copy, so they are not synced.
type cache struct {
	dir  string
	hash crypto.Hash
}

func (c cache) folder(jid subject.JID) string {
	h := c.hash.New()
	h.Write([]byte(jid))
	name := hex.EncodeToString(h.Sum(nil))
	return filepath.Join(c.dir, name[:2], name[2:])
}

func (c cache) has(jid subject.JID) bool {
	_, err := os.Stat(filepath.Join(c.folder(jid), loadFile))
	return err == nil
}

// write makes a file appear whole.
func (c cache) write(jid subject.JID, name string, content any) error {
	path := filepath.Join(c.folder(jid), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(path+".part", wire.Marshal(content), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".part", path)
}

func (c cache) writeJob(jid subject.JID, load wire.Fields) error {
	load.Set(copyMark, true)
	if err := c.write(jid, loadFile, load); err != nil {
		return err
	}
	// Salt-master takes a job without it for damaged.
	return os.WriteFile(filepath.Join(c.folder(jid), jidFile), []byte(jid), 0o600)
}

func (c cache) writeReturn(jid subject.JID, id subject.MinionID, load wire.Fields) error {
	if !wire.ValidID(id) {
		return fmt.Errorf("%.100q cannot name a folder", id)
	}
	if load.Has("out") {
		if err := c.write(jid, filepath.Join(id, outFile), load.Get("out")); err != nil {
			return err
		}
	}
	var kept wire.Fields
	for _, name := range []string{"return", "retcode", "success"} {
		if load.Has(name) {
			kept.Set(name, load.Get(name))
		}
	}
	return c.write(jid, filepath.Join(id, returnFile), kept)
}

// folders lists the folder of every job.
func (c cache) folders() (all []string, err error) {
	groups, err := os.ReadDir(c.dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, group := range groups {
		if !group.IsDir() {
			continue
		}
		jobs, failed := os.ReadDir(filepath.Join(c.dir, group.Name()))
		err = errors.Join(err, failed)
		for _, job := range jobs {
			all = append(all, filepath.Join(c.dir, group.Name(), job.Name()))
		}
	}
	return all, err
}

// read returns the value in a file.
func read(path ...string) (wire.Raw, error) {
	name := filepath.Join(path...)
	if info, err := os.Stat(name); err != nil {
		return nil, err
	} else if info.Size() > maxFile {
		return nil, fmt.Errorf("%s is over %d MiB", name, maxFile>>20)
	}
	content, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	v, err := wire.Unmarshal(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return wire.Marshal(v), nil
}

func readLoad(folder string) (wire.Fields, error) {
	raw, err := read(folder, loadFile)
	if err != nil {
		return nil, err
	}
	load, err := wire.Split(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(folder, loadFile), err)
	}
	return load, nil
}

// readReturn returns what the cache holds of a minion's return.
func readReturn(folder string, id subject.MinionID) (wire.Fields, error) {
	raw, err := read(folder, id, returnFile)
	if err != nil {
		return nil, err
	}
	load, _ := wire.Split(raw)
	if !load.Has("return") {
		load = wire.Fields{{Key: "return", Value: raw}}
	}
	if out, err := read(folder, id, outFile); err == nil {
		load.Set("out", out)
	}
	return load, nil
}

// isMinionList reports whether a file names a job's minions: the master's own, or those of a syndic.
func isMinionList(name string) bool {
	return strings.HasPrefix(name, ".minions.") && strings.HasSuffix(name, ".p")
}
