package logins

import (
	"maps"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// An address may fail so many logins at once, and one more after each pause: for one name, and for all together.
const (
	nameFailures, namePause       = 10, 30 * time.Second
	addressFailures, addressPause = 100, 3 * time.Second
	// maxTracked bounds the names and addresses that are told apart. Further ones count as one.
	maxTracked = 100_000
)

// failures limits failed logins. A name is never locked for all addresses, or anyone could lock anyone out.
type failures struct {
	mu    sync.Mutex
	clear map[string]time.Time // when each key's failures will all have been forgiven
	swept time.Time
}

type allowance struct {
	key   string
	burst int
	pause time.Duration
}

func (f *failures) allowances(given subject.Credentials) [2]allowance {
	from := given.From
	if address, err := netip.ParseAddr(from); err == nil && address.Is6() { // one host has a whole network
		from = netip.PrefixFrom(address.WithZone(""), 64).Masked().String()
	}
	both := [2]allowance{
		{from + " " + given.Login + " " + strings.ToLower(given.User), nameFailures, namePause},
		{from, addressFailures, addressPause},
	}
	for i, a := range both {
		if _, known := f.clear[a.key]; !known && len(f.clear) >= maxTracked {
			both[i] = allowance{"", addressFailures, addressPause}
		}
	}
	return both
}

// wait returns how long a login has to wait, or 0.
func (f *failures) wait(given subject.Credentials) (wait time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now := time.Now(); now.Sub(f.swept) > time.Minute {
		f.swept = now
		maps.DeleteFunc(f.clear, func(_ string, clear time.Time) bool { return clear.Before(now) })
	}
	for _, a := range f.allowances(given) {
		if clear, known := f.clear[a.key]; known {
			wait = max(wait, time.Until(clear)-time.Duration(a.burst-1)*a.pause)
		}
	}
	return (wait + time.Second - 1).Truncate(time.Second)
}

func (f *failures) add(given subject.Credentials) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clear == nil {
		f.clear = map[string]time.Time{}
	}
	now := time.Now()
	for _, a := range f.allowances(given) {
		if f.clear[a.key].Before(now) {
			f.clear[a.key] = now
		}
		f.clear[a.key] = f.clear[a.key].Add(a.pause)
	}
}
