package feed

import (
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// The bounds of a site's ids. Each level adds 17 or 18 bytes to a boot.
const (
	maxBoot    = 600
	maxCounter = 1 << 62
	maxSecrets = 64
)

// prefixOf returns what a site's boots start with here. A site proves its right to it by knowing the secret.
// Under job_cache: False its returns lie in a second log, where they have a prefix of their own.
func prefixOf(secret string, transient bool) string {
	if transient {
		return subject.Digest(secret)[:16] + "~/"
	}
	return subject.Digest(secret)[:16] + "/"
}

func validID(r store.Record) bool {
	boot := string(r.ID.Boot)
	foreign := strings.ContainsFunc(boot, func(c rune) bool {
		return (c < '0' || c > '9') && (c < 'a' || c > 'z') && c != '/' && c != '~'
	})
	limit := uint64(maxCounter)
	if !r.ID.FromBelow() {
		limit /= 2
	}
	return boot != "" && len(boot) <= maxBoot && !foreign && r.Skips < r.ID.N && r.ID.N <= limit
}

// lift returns a site's record under its id here. See store.RecordID.
func lift(prefix string, r store.Record) store.Record {
	if !r.ID.FromBelow() {
		r.ID.N, r.Skips = 2*r.ID.N, 2*r.Skips+1
	}
	r.ID.Boot = rpc.BootID(prefix) + r.ID.Boot
	return r
}

// lower undoes lift for the counters of a boot, as the site calls it.
func lower(boot rpc.BootID, spans store.Spans) (lowered store.Spans) {
	if (store.RecordID{Boot: boot}).FromBelow() {
		return spans
	}
	for _, span := range spans {
		lowered = append(lowered, store.Span{First: (span.First + 1) / 2, Last: span.Last / 2})
	}
	return lowered.Union(nil)
}
