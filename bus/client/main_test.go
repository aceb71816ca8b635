package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/internal/app/command"
	"github.com/natron-salt/natron/internal/cli"
)

// TestMain gives the examples a master and the minion web1, both in this process.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "client")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancel(context.Background())
	var daemons sync.WaitGroup
	defer daemons.Wait()
	defer stop()
	address := fmt.Sprintf("127.251.%d.%d", rand.IntN(250), 1+rand.IntN(250))
	for role, options := range map[string]string{
		"master": "interface: " + address + "\nret_port: 14506\nauto_accept: True",
		"minion": "id: web1\nmaster: " + address + "\nmaster_port: 14506\nacceptance_wait_time: 1",
	} {
		text := fmt.Sprintf("root_dir: %s\npublish_port: 14505\nenable_fqdns_grains: False\n%s\n", dir, options)
		if err := errors.Join(os.WriteFile(filepath.Join(dir, role), []byte(text), 0o600),
			os.Setenv("SALT_CONFIG_DIR", dir)); err != nil {
			log.Fatal(err)
		}
		daemons.Go(func() {
			command.Main(ctx, []string{"natron", role, "-c", dir}, cli.Stdio{Out: io.Discard, Err: io.Discard})
		})
	}
	for start := time.Now(); !answers(ctx); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > 2*time.Minute {
			log.Fatal("web1 does not answer")
		}
	}
	m.Run()
}

func answers(ctx context.Context) bool {
	master, err := client.Dial("")
	if err != nil {
		return false
	}
	defer master.Close()
	for result, err := range master.Run(ctx, client.Job{Target: "web1", Function: "test.ping"}) {
		return err == nil && result.Return != nil
	}
	return false
}

func TestErrorsNameTheirCause(t *testing.T) {
	master, err := client.Dial("")
	if err != nil {
		t.Fatal(err)
	}
	defer master.Close()
	ctx := t.Context()
	if _, err := master.Start(ctx, client.Job{Target: "nobody*", Function: "test.ping"}); !errors.Is(err,
		client.ErrNoMatch) {
		t.Errorf("no match: %v", err)
	}
	empty := t.TempDir()
	if err := os.WriteFile(filepath.Join(empty, "master"), []byte("root_dir: "+empty), 0o600); err != nil {
		t.Fatal(err)
	}
	_, noMaster := client.Dial(empty)
	_, noRunner := master.Runner(ctx, "no.such", nil, nil)
	_, noJSON := master.Start(ctx, client.Job{Target: "*", Function: "test.arg", Args: []any{func() {}}})
	var noPosition error
	for _, noPosition = range master.Events(ctx, client.Filter{After: 1 << 40}) {
		break
	}
	for want, err := range map[string]error{
		"natron.sock": noMaster, "'no.such' is not available": noRunner, "no JSON form": noJSON,
		"JSON object": master.Fire(ctx, "tag", 7), "resume by time": noPosition,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
