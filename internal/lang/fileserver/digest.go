package fileserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Snapshot is the files that a back end serves in one environment at one moment.
type Snapshot struct {
	// ID differs between any two snapshots of the back end that differ in their files.
	ID string
	// Sums returns the SHA-256 of each file in hex, by its path.
	Sums func(ctx context.Context) (map[string]string, error)
}

// Snapshotter is a [Backend] that can tell whether an environment has changed without looking at each file.
type Snapshotter interface {
	Snapshot(env string) (Snapshot, error)
}

// maxDigests bounds the digests that are remembered.
const maxDigests = 20_000

// Digests returns a hash of the paths and contents of each environment's files, whichever back ends hold them.
func (s *Server) Digests(ctx context.Context) (map[string]string, error) {
	envs, err := s.Envs()
	digests := map[string]string{}
	ofFolders := map[string]Snapshot{}
	for _, env := range envs {
		digest, envErr := s.digest(ctx, env, ofFolders)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		digests[env] = digest
		err = errors.Join(err, envErr)
	}
	return digests, err
}

func (s *Server) digest(ctx context.Context, env string, ofFolders map[string]Snapshot) (string, error) {
	var snapshots []Snapshot
	var ids []string
	for _, b := range s.backends {
		snapshot, err := s.snapshot(ctx, b, env, ofFolders)
		if err != nil {
			return "", err
		}
		snapshots = append(snapshots, snapshot)
		ids = append(ids, b.Name(), snapshot.ID)
	}
	key := fmt.Sprintf("%q", ids)
	if digest, known := s.digests.Get(key); known {
		return digest, nil
	}
	served := map[string]string{}
	for _, snapshot := range slices.Backward(snapshots) {
		sums, err := snapshot.Sums(ctx)
		if err != nil {
			return "", err
		}
		maps.Copy(served, sums)
	}
	digest := digestOf(served)
	s.digests.Add(key, digest, 1)
	return digest, nil
}

func digestOf(sums map[string]string) string {
	all := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		fmt.Fprintf(all, "%q %s\n", name, sums[name])
	}
	return fmt.Sprintf("%x", all.Sum(nil))
}

// snapshot looks at the same folders only once, since under __env__ they may serve every environment.
func (s *Server) snapshot(ctx context.Context, b Backend, env string, ofFolders map[string]Snapshot) (Snapshot, error) {
	switch b := b.(type) {
	case Snapshotter:
		return b.Snapshot(env)
	case *Roots:
		folders := strings.Join(b.Dirs(env), "\x00")
		if known, ok := ofFolders[folders]; ok {
			return known, nil
		}
		snapshot, err := s.hashEach(ctx, b, env)
		if err == nil {
			ofFolders[folders] = snapshot
		}
		return snapshot, err
	}
	return s.hashEach(ctx, b, env)
}

func (s *Server) hashEach(ctx context.Context, b Backend, env string) (Snapshot, error) {
	listing, err := b.List(env, "")
	if err != nil {
		return Snapshot{}, err
	}
	sums := make(map[string]string, len(listing.Files))
	for _, name := range listing.Files {
		if ctx.Err() != nil {
			return Snapshot{}, context.Cause(ctx)
		}
		if strings.Contains("/"+name, "/.git/") { // two checkouts of one commit differ there
			continue
		}
		if f, _ := b.Find(env, name); f != nil {
			sums[name], _ = s.Hash(f, "sha256") // an unreadable file makes the digest differ
		}
	}
	return Snapshot{digestOf(sums), func(context.Context) (map[string]string, error) { return sums, nil }}, nil
}
