package minion

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

func TestTrialRenderingWritesNothing(t *testing.T) {
	for _, name := range hiddenWriters {
		if _, known := functions().Lookup(name); !known {
			t.Errorf("there is no %s", name)
		}
	}
	cfg, err := config.LoadMinion(config.Source{Overrides: value.NewDict("id", "m", "root_dir", t.TempDir(),
		"file_client", "local")})
	if err != nil {
		t.Fatal(err)
	}
	ctx := WithInterceptor(t.Context(), func(_ string, _ function.Args, run func() (function.Result, error)) (function.Result, error) {
		return run()
	})
	path := filepath.Join(t.TempDir(), "out")
	e := env.NewMinion(cfg, hclog.NewNullLogger(), functions()).NewEnv(env.Job{})
	_, err = e.Call(ctx, "hashutil.base64_decodefile", []any{"eA==", path}, nil)
	if _, statErr := os.Stat(path); statErr == nil || err == nil || !strings.Contains(err.Error(), "changes the host") {
		t.Errorf("got %v, and the file: %v", err, statErr)
	}
}
