package upstream

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// level is a level above with one file.
type level struct {
	text           string
	hashing, delay time.Duration
}

func (l level) answer(ctx context.Context, r subject.FileRequest) (wire.Raw, error) {
	delay, reply := l.delay, value.NewDict("path", "image")
	if r.Command == subject.CmdFileHash {
		delay, reply = delay+l.hashing, value.NewDict("hsum", fmt.Sprintf("%x", sha256.Sum256([]byte(l.text))),
			"hash_type", "sha256")
	} else if load, _ := wire.Split(r.Load); r.Command == subject.CmdServeFile {
		from, _ := load.Get("loc").Int()
		reply = value.NewDict("data", l.text[from:])
	}
	select {
	case <-time.After(delay):
		return wire.Marshal(reply), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestASlowHashIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := New(t.TempDir(), subject.AskAbove, nil, hclog.NewNullLogger())
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			above level
			want  string
			took  time.Duration
		}{
			{level{text: "new", hashing: 45 * time.Second}, "new", 45 * time.Second},
			{level{text: "changed", hashing: 45 * time.Second}, "changed", 45 * time.Second},
			{level{text: "behind a dead link", delay: time.Hour}, "changed", checkEvery + timeout},
			{level{text: "on a dead disk", hashing: time.Hour}, "changed", hashTimeout},
		} {
			b.above = c.above.answer
			start := time.Now()
			file, err := b.Find("base", "image")
			if file == nil || err != nil {
				t.Fatalf("%s: %v, %v", c.above.text, file, err)
			}
			if got, _ := os.ReadFile(file.Path); string(got) != c.want || time.Since(start) != c.took {
				t.Errorf("%s: %q is served after %v", c.above.text, got, time.Since(start))
			}
			time.Sleep(time.Minute)
			synctest.Wait()
		}
	})
}
