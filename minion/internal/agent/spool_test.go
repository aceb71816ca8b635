package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// deafMaster is connected, and takes nothing.
type deafMaster struct{ sender }

func (deafMaster) Up() []masterconn.Address { return []masterconn.Address{"master"} }

func (deafMaster) Send(ctx context.Context, timeout time.Duration, _ string, _ *value.Dict) error {
	sleep.For(ctx, timeout)
	return errors.New("no answer")
}

func TestTheBoundsHoldWhileAMasterTakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s, err := newSpool(dir, deafMaster{}, &config.Minion{}, hclog.NewNullLogger())
		if err != nil {
			t.Fatal(err)
		}
		for i := range 20 {
			s.deliver(t.Context(), "master", value.NewDict("jid", i))
		}
		go s.run(t.Context())
		synctest.Wait()
		paths, _ := filepath.Glob(dir + "/*")
		if err := os.Truncate(paths[19], maxSpoolBytes+1); err != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Second) // three of the twenty attempts
		if left, _ := filepath.Glob(dir + "/*"); len(left) > 0 {
			t.Errorf("%d returns are kept, past the bound on their size", len(left))
		}
	})
}
