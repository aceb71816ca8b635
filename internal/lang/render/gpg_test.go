package render

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// keyring is a gpg_keydir, with a gpg that prints its one key and counts its runs. It waits while there is a file "hold".
type keyring struct {
	testing.TB
	dir string
}

func newKeyring(t testing.TB) keyring {
	k := keyring{t, t.TempDir()}
	k.write("gpg", "#!/bin/sh\ncd \"$2\"; echo >>runs; while test -e hold; do sleep 0.01; done; cat private-keys-v1.d/key\n")
	k.write("private-keys-v1.d/key", "first")
	t.Setenv("PATH", k.dir+":"+os.Getenv("PATH"))
	k.await(func() bool { return keyringVersion(k.dir) != "" })
	return k
}

func (k keyring) write(name, text string) {
	_ = os.MkdirAll(filepath.Dir(filepath.Join(k.dir, name)), 0o700)
	if err := os.WriteFile(filepath.Join(k.dir, name), []byte(text), 0o700); err != nil {
		k.Fatal(err)
	}
}

func (k keyring) await(holds func() bool) {
	for !holds() {
		time.Sleep(5 * time.Millisecond)
	}
}

func (k keyring) runs() int {
	log, _ := os.ReadFile(k.dir + "/runs")
	return len(log)
}

func (k keyring) decrypt(ctx context.Context, body string, options ...any) string {
	scope := &Scope{Opts: value.NewDict(append(options, "gpg_keydir", k.dir)...)}
	plain, err := scope.Decrypt(ctx, gpgBegin+body+gpgEnd)
	if err != nil {
		return "failed"
	}
	return plain.(string)
}

func TestADecryptedMessageIsKeptUntilTheKeysChange(t *testing.T) {
	k := newKeyring(t)
	want := func(plain string, runs int, body string, options ...any) {
		t.Helper()
		if got := k.decrypt(t.Context(), body, options...); got != plain || k.runs() != runs {
			t.Fatalf("got %s after %d runs, want %s after %d", got, k.runs(), plain, runs)
		}
	}
	want("first", 1, "a")
	want("first", 1, "a")
	want("first", 2, "b")
	want("first", 3, "a", "gpg_cache", false)
	want("first", 4, "a", "gpg_cache_ttl", 0)
	k.write("private-keys-v1.d/key", "other")
	want("other", 5, "a")
	_ = os.Remove(k.dir + "/private-keys-v1.d/key")
	k.await(func() bool { return keyringVersion(k.dir) != "" })
	want("failed", 6, "a")
	want("failed", 7, "a")
}

func TestRequestsShareARunOfGPGAndOutliveItsStarter(t *testing.T) {
	k := newKeyring(t)
	k.write("hold", "")
	ctx, giveUp := context.WithCancel(t.Context())
	var requests sync.WaitGroup
	requests.Go(func() { k.decrypt(ctx, "a") })
	k.await(func() bool { return k.runs() == 1 })
	for range 20 {
		requests.Go(func() {
			if got := k.decrypt(t.Context(), "a"); got != "first" {
				t.Errorf("got %s", got)
			}
		})
	}
	giveUp()
	k.await(func() bool { return k.runs() >= 2 })
	_ = os.Remove(k.dir + "/hold")
	requests.Wait()
	if k.runs() != 2 {
		t.Errorf("gpg has run %d times", k.runs())
	}
}

// BenchmarkKnownSecrets is the gpg renderer on a pillar that was decrypted before.
func BenchmarkKnownSecrets(b *testing.B) {
	for _, count := range []int{50, 500} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			scope := &Scope{Opts: value.NewDict("gpg_keydir", newKeyring(b).dir)}
			decrypt := func() {
				messages := value.NewList()
				for i := range count {
					messages.Append(fmt.Sprintf("%s%0700d%s", gpgBegin, i, gpgEnd))
				}
				if _, err := scope.Decrypt(b.Context(), messages); err != nil || messages.Items[count-1] != "first" {
					b.Fatal(err)
				}
			}
			decrypt()
			for b.Loop() {
				decrypt()
			}
		})
	}
}
