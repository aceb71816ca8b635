package input

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// cappedMaster starts a master under the caps, with the minion web. Both must still answer when the test ends.
// A file that holds #!/ is executable.
func cappedMaster(t *testing.T, options string, files map[string]string, huge ...string) (*harness.Node, *simulated.Minion) {
	t.Helper()
	return masterOf(t, harness.Capped(t), options, files, huge...)
}

// unhurried keeps a master from asking after its jobs, which would take the more CPU time the slower the machine is.
const unhurried = "timeout: 600"

// masterOf is cappedMaster for programs under other caps.
func masterOf(t *testing.T, p harness.Programs, options string, files map[string]string, huge ...string) (*harness.Node, *simulated.Minion) {
	t.Helper()
	m := harness.NewMaster(t, p, "auto_accept: True\n"+options)
	harness.Write(t, m.Dir, files)
	harness.Huge(t, m.Dir, huge...)
	for name, text := range files {
		if strings.Contains(text, "#!/") {
			harness.Check(t, os.Chmod(m.Path(name), 0o755))
		}
	}
	m.Start()
	minion := simulated.New("web", m.Address+":"+harness.RetPort)
	harness.Check(t, minion.SignIn(t.Context()))
	_, err := minion.Subscribe(context.WithoutCancel(t.Context()), m.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	t.Cleanup(func() {
		defer minion.Disconnect()
		if !m.Running() {
			t.Fatal("the master has died:", m.End())
		}
		m.AwaitPing("web")
		t.Log("CPU of the master:", m.CPU())
	})
	return m, minion
}

// nils returns a msgpack list of so many.
func nils(n int) wire.Raw {
	return append(binary.BigEndian.AppendUint32([]byte{0xdd}, uint32(n)), strings.Repeat("\xc0", n)...)
}

func TestPastEachLimitOfAMinionsRequests(t *testing.T) {
	t.Parallel()
	m, minion := cappedMaster(t, "max_request_size: 16\nfile_recv: True\nfile_recv_max_size: 1", map[string]string{
		"pillar/top.sls": "base: {'role:large': [match: grain, large]}", "pillar/large.sls": "#!json\n" + `{"large": "` + mib(9) + `"}`,
	})
	ctx, address := t.Context(), m.Address+":"+harness.RetPort

	if _, err := minion.Send(ctx, "_return", "jid", "req", "return", mib(17)); err == nil {
		t.Error("a request over max_request_size is taken")
	}
	m.AwaitLog("max_request_size")
	if simulated.New("large", address).SignIn(ctx, "autosign_grains", value.NewDict("a", strings.Repeat("x", 65<<10))) == nil {
		t.Error("a sign-in of 65 KiB is taken")
	}
	if simulated.New(strings.Repeat("i", 256), address).SignIn(ctx) == nil {
		t.Error("an id of 256 bytes is taken")
	}
	m.AwaitLog("an id of 1 to 255 bytes")
	long, err := x509.MarshalPKIXPublicKey(&rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), 16384, 1), E: 65537})
	harness.Check(t, err)
	if simulated.New("long", address).SignIn(ctx, "pub", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: long}))) == nil {
		t.Error("a key of 16,385 bits is taken")
	}
	m.AwaitLog("16384 bits")
	fields := []any{"jid", "req", "return", true}
	for i := range 1025 {
		fields = append(fields, fmt.Sprint("field", i), i)
	}
	if _, err := minion.Send(ctx, "_return", fields...); !errors.As(err, new(simulated.Refusal)) {
		t.Errorf("a request of over 1,024 fields: %v", err)
	}
	for name, result := range map[string]wire.Raw{"15 million items": nils(15 << 20), "a million levels": wire.Raw(strings.Repeat("\x91", 1<<20) + "\xc0")} {
		if _, err := minion.Send(ctx, "_return", "jid", "req", "return", result); !errors.As(err, new(simulated.Refusal)) {
			t.Errorf("a return of %s: %v", name, err)
		}
	}
	_, _ = minion.Send(ctx, "_minion_event", "tag", strings.Repeat("t", 4097), "data", value.NewDict()) // the log tells
	m.AwaitLog("tag is too long")
	_, _ = minion.Send(ctx, "_minion_event", "events", nils(8_000_000))
	m.AwaitLog("dropped the events past the limit")
	_, _ = minion.Send(ctx, "_file_recv", "path", value.NewList("f"), "loc", 0, "data", mib(2))
	m.AwaitLog("file_recv_max_size")
	_, _ = minion.Send(ctx, "_mine", "data", value.NewDict("large", mib(9)))
	m.AwaitLog("mine that is too large")
	minion.Grains.Set("large", mib(9))
	_, err = minion.Pillar(ctx)
	harness.Check(t, err)
	m.AwaitLog("too large to store", "record=grains.web")

	minion.Grains = value.NewDict("id", "web", "role", "large")
	_, err = minion.Pillar(ctx)
	harness.Check(t, err)
	m.AwaitLog("record=pillar.web")
	m.Run("salt", "-I", "large:x*", "test.ping", "--out=txt").Prints(0, "web: True\n")
}

func TestPastAMinionsShareOfTheStore(t *testing.T) {
	t.Parallel()
	m, minion := cappedMaster(t, "bus: {max_size: 16}", nil)
	for i := range 40 {
		_, err := minion.Send(t.Context(), "_minion_event", "tag", "large", "data", value.NewDict("text", mib(1)[:300_000]))
		if acknowledged := err == nil; acknowledged != (i < 3) {
			t.Fatalf("the event %d: %v", i, err)
		}
	}
	m.AwaitRun(0, "web", "natron", "events", "--all", "natron/dropped")
	if stored := strings.Count(m.Run("natron", "events", "--all", "--json", "large").Want(0).Out, "\n"); stored != 3 {
		t.Errorf("%d events of 300 kB are stored, within a share of 1 MiB", stored)
	}
}

func TestPastTheLimitsOfKeys(t *testing.T) {
	harness.Heavy(t)
	m := harness.NewMaster(t, harness.Capped(t), "autosign_file: @DIR@/autosign")
	harness.Huge(t, m.Dir, "autosign")
	pem, pending := simulated.NewPair().Public.PEM, map[string]string{}
	for i := range 20_000 - 1 {
		pending[fmt.Sprint("pki/minions_pre/m", i)] = pem
	}
	harness.Write(t, m.Dir, pending)
	m.Start()
	for _, id := range []string{"last", "beyond"} {
		if simulated.New(id, m.Address+":"+harness.RetPort).SignIn(t.Context()) == nil {
			t.Errorf("%s is let in", id)
		}
	}
	m.AwaitLog("autosign is larger than 64 MiB")
	m.AwaitLog("too many keys are waiting")
	if listed := m.Run("salt-key", "-l", "pre").Want(0, "\nlast\n").Out; strings.Contains(listed, "beyond") {
		t.Error("a key past the limit is kept")
	}
}

func TestPastEachLimitOfACommand(t *testing.T) {
	t.Parallel()
	groups := harness.Doubling("nodegroups:\n  g0: 'a* or b*'", "  g%d: N@g%d or N@g%[2]d")
	m, _ := cappedMaster(t, groups+"runner_dirs: [@DIR@/runners]", map[string]string{
		"large": mib(5), "runners/loud": "#!/bin/sh\nexec yes", "runners/long": "#!/bin/sh\nprintf '{\"return\": \"%2000000s\"}' end",
		"runners/latin":   "#!/bin/sh\necho '{\"return\": \"\xe9\"}'",
		"states/loop.sls": "again: {salt.runner: [name: state.orchestrate, mods: loop]}",
	}, "huge", "cache/jobs/00/huge/.load.p")
	m.AwaitLog("00/huge/.load.p is over 256 MiB")

	m.Run("salt-cp", "web", m.Path("large"), "/tmp/never").Refusal(1, "add --chunked")
	m.Run("salt-cp", "web", "/dev/zero", "/tmp/never").Refusal(1, "/dev/zero")
	m.Type(mib(5), "salt", "web", "test.echo", "--args-stdin").Refusal(1, "the job has", "serve large data from salt://")
	m.Run("salt", "-C", strings.Repeat("( ", 101)+"*"+strings.Repeat(" )", 101), "test.ping").Refusal(1, "invalid compound target", "100")
	m.Run("salt", "-N", "g60", "test.ping").Refusal(1, "more than 100000 words")
	m.Run("salt", "-E", strings.Repeat("(", 100_000), "test.ping").Refusal(1, "invalid pcre target")

	endless := m.Command(t.Context(), "salt", "web", "test.echo", "--args-stdin")
	zeros, err := os.Open("/dev/zero")
	harness.Check(t, err)
	defer zeros.Close()
	endless.Stdin = zeros
	said, _ := endless.CombinedOutput()
	harness.Check(t, harness.Holds(string(said), "standard input is larger than"))

	m.Run("salt-run", "latin.x").Refusal(1, "not in UTF-8")
	m.Run("salt-run", "loud.x").Refusal(1, "output limit of 64 MiB")
	if r := m.Run("salt-run", "long.x", "--out=json").Want(0); len(r.Out) < 2_000_000 {
		t.Errorf("the caller gets %d bytes of a runner's result", len(r.Out))
	}
	m.AwaitRun(0, "VALUE_TRIMMED", "natron", "events", "--all", "salt/run/*/ret")
	m.Run("salt-run", "state.orchestrate", "loop", "--out=json").Want(1, "more than 16 deep")

	harness.Huge(t, m.Dir, "pki/huge")
	m.Run("natron", "backup", m.Path("backup")).Refusal(1, "huge is over 64 MiB")
}

// closes writes to a socket of the master, and waits until the master hangs up.
func closes(t *testing.T, conn net.Conn, data io.Reader) {
	t.Helper()
	harness.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	_, _ = io.Copy(conn, data) // it may be closed midway
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("%s stays open", conn.RemoteAddr())
	}
}

func TestPastEachLimitOfAMastersSockets(t *testing.T) {
	t.Parallel()
	m, _ := cappedMaster(t, "publisher_acl: {nobody: [test.ping]}", nil)
	dial := func(name string) (conn net.Conn) {
		harness.Await(t, name, func() (err error) {
			conn, err = net.Dial("unix", m.Path("run/"+name))
			return err
		})
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	zeros, err := os.Open("/dev/zero")
	harness.Check(t, err)
	defer zeros.Close()
	endless := func(start string) io.Reader { return io.MultiReader(strings.NewReader(start), zeros) }

	closes(t, dial("natron-guest.sock"), endless("\xff\xff\xff\xff"))
	closes(t, dial("master_event_pull.ipc"), endless("\x82\xa4body\xc6\xff\xff\xff\xff"))
	m.AwaitLog("expected an event of up to 64 MiB")
	closes(t, dial("master_event_pull.ipc"), endless("\x82\xdb\xff\xff\xff\xff"))

	for range 64 + 1 {
		dial("natron-guest.sock")
	}
	m.AwaitLog("too many are open")
	for range 512 + 1 {
		dial("master_event_pub.ipc")
	}
	m.AwaitLog("leaving its connections open")
}

func TestPastEachLimitOfAReactor(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"many.sls":  "{% for i in range(1001) %}\nr{{ i }}: {local.test.ping: [tgt: web]}\n{% endfor %}",
		"names.sls": "r: {local.test.ping: [tgt: web, names: {{ range(20000)|map('string')|list|json }}]}",
		"job.sls":   "r: {local.test.echo: [tgt: web, arg: [{{ 'x' * 5 * 2 ** 20 }}]]}",
		"loud":      "#!/bin/sh\nexec yes", "noisy": "#!/bin/sh\nyes | head -c 1200M >&2; echo the end >&2; exit 1",
	}
	wants := map[string]string{
		"many.sls": "over the limit of 1000", "names.sls": "over the limit of 1000", "job.sls": "the job has", "huge.sls": "64 MiB",
		"loud": "max_output", "noisy": "the end",
	}
	var rules strings.Builder
	for name := range wants {
		fmt.Fprintf(&rules, "- %s: [@DIR@/%[1]s]\n", name)
	}
	m, minion := cappedMaster(t, "reactor:\n"+rules.String(), files, "huge.sls")
	for name, want := range wants {
		_, err := minion.Send(t.Context(), "_minion_event", "tag", name, "data", value.NewDict())
		harness.Check(t, err)
		harness.Await(t, "the error of "+name, func() error {
			return m.Run("salt-run", "reactor.history", name, "errors=True", "--out=json").Is(0, want)
		})
	}

	other := harness.NewMaster(t, harness.Capped(t), "reactor: @DIR@/rules")
	harness.Huge(t, other.Dir, "rules")
	other.Run("salt-master").Refusal(1, "option reactor", "64 MiB")
}
