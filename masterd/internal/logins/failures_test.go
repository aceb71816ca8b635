package logins

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestFailuresAreCountedAndForgiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f failures
		want := func(user, from string, wait time.Duration) {
			t.Helper()
			if got := f.wait(subject.Credentials{User: user, From: from}); got != wait {
				t.Errorf("%s from %s waits %s, want %s", user, from, got, wait)
			}
		}
		for range nameFailures {
			want("ann", "2001:db8::1", 0)
			f.add(subject.Credentials{User: "ann", From: "2001:db8::1"})
		}
		want("ANN", "2001:db8::2", namePause)
		want("bob", "2001:db8::1", 0)
		want("ann", "2001:db8:0:1::1", 0)
		time.Sleep(namePause)
		want("ann", "2001:db8::1", 0)

		for i := range addressFailures {
			f.add(subject.Credentials{User: fmt.Sprint("user", i), From: "192.0.2.1"})
		}
		want("another", "192.0.2.1", addressPause)
		time.Sleep(time.Hour)
		if want("another", "192.0.2.1", 0); len(f.clear) > 0 {
			t.Errorf("%d counts are still held", len(f.clear))
		}

		for i := range maxTracked {
			f.add(subject.Credentials{From: fmt.Sprint("uid ", i)})
		}
		if len(f.clear) > maxTracked+2 {
			t.Errorf("%d counts are held, over the limit of %d", len(f.clear), maxTracked)
		}
	})
}
