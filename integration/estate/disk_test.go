package estate

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const diskSize = "size=2g"

// mountDisk gives a master's cachedir a file system of its own, and reports whether that is allowed.
func mountDisk(m *harness.Node) bool {
	dir := m.Path("cache")
	harness.Check(m.T, os.MkdirAll(dir, 0o755))
	if os.Getenv(ownMounts) == "" || unix.Mount("tmpfs", dir, "tmpfs", 0, diskSize) != nil {
		return false
	}
	m.T.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return true
}

// fillDisk shrinks a mounted disk to what it holds.
func fillDisk(m *harness.Node) (undo func()) {
	dir := m.Path("cache")
	harness.Await(m.T, "the disk to shrink", func() error { // it refuses if it has grown meanwhile
		var disk unix.Statfs_t
		return errors.Join(unix.Statfs(dir, &disk), unix.Mount("", dir, "", unix.MS_REMOUNT, fmt.Sprint("nr_blocks=", disk.Blocks-disk.Bfree)))
	})
	return func() { harness.Check(m.T, unix.Mount("", dir, "", unix.MS_REMOUNT, diskSize)) }
}

// limitFiles lets no file of a running master grow past a size. Unlike fillDisk it also hits the keys, the sink and the log.
func limitFiles(m *harness.Node, size uint64) (undo func()) {
	var old unix.Rlimit
	harness.Check(m.T, unix.Prlimit(m.Pid(), unix.RLIMIT_FSIZE, nil, &old))
	harness.Check(m.T, unix.Prlimit(m.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: old.Max}, nil))
	return func() { harness.Check(m.T, unix.Prlimit(m.Pid(), unix.RLIMIT_FSIZE, &old, nil)) }
}

// damageStore spoils one file of a master that is not running, and says how.
func damageStore(m *harness.Node, random *rand.Rand) string {
	stream, how, which, where := pick(random.IntN, []string{"LOG", "STATE"}), random.IntN(3), random.Float64(), random.Float64()
	blocks, _ := filepath.Glob(m.Path("cache/natron/jetstream/*/streams/" + stream + "/msgs/*.blk"))
	blocks = slices.DeleteFunc(blocks, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || info.Size() == 0
	})
	if len(blocks) == 0 {
		m.T.Fatalf("found no file of %s to damage", stream)
	}
	slices.SortFunc(blocks, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	path := blocks[min(int(2*which*float64(len(blocks))), len(blocks)-1)] // the newest, half of the time
	data := []byte(harness.Read(m.T, path))
	at := int(where * float64(len(data)))
	switch how {
	case 0:
		data[at] ^= 0x10
	case 1:
		clear(data[at:min(at+4096, len(data))])
	default:
		data = data[:at]
	}
	harness.Check(m.T, os.WriteFile(path, data, 0o600))
	return fmt.Sprintf("%s %s at %d of %s", []string{"flipped a bit", "zeroed a page", "cut"}[how], filepath.Base(path), at, stream)
}

func TestAMasterSaysThatItsDiskIsFullAndCarriesOn(t *testing.T) {
	m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True")
	fill, cause := fillDisk, "no space left on device"
	if !mountDisk(m) {
		fill, cause = func(m *harness.Node) func() { return limitFiles(m, 8192) }, "file too large"
	}
	harness.NewMinion(t, harness.Natron(t), "web", "recon_default: 100\nrecon_max: 500", m.Start()).Start()
	m.AwaitPing("web")
	before, pid := m.Run("salt", "web", "test.echo", "kept", "--show-jid").Want(0).JID(), m.Pid()

	makeRoom := fill(m)
	m.Run("salt", "web", "test.echo", strings.Repeat("x", 20000)).Want(1, cause)
	m.Run("natron", "status").Want(1, cause)
	m.AwaitLog("make room under cachedir", "closed the minions' ports")

	makeRoom()
	m.AwaitPing("web")
	m.Run("salt-run", "jobs.lookup_jid", before).Want(0, "kept")
	m.Run("natron", "status").Want(0)
	if !m.Running() || m.Pid() != pid {
		t.Error("the master's process has ended")
	}
}

// STATE has the site's name, and the time of its first link, before which its events stay at home.
func TestASiteThatLosesItsStateStillSendsItsBacklog(t *testing.T) {
	e := layOut(t, false, "")
	e.start()
	go e.follow(t.Context(), e.addReader())
	m := e.ams.masters[0]
	e.awaitCopy(m, e.top.masters[0])
	e.ams.wan.Each((*harness.Proxy).Cut)
	e.awaitTick(e.ams, false)

	start := kill(m)
	blocks, _ := filepath.Glob(m.Path("cache/natron/jetstream/*/streams/STATE/msgs/*.blk"))
	for _, path := range blocks {
		harness.Check(t, os.WriteFile(path, make([]byte, len(harness.Read(t, path))), 0o600))
	}
	start()
	m.AwaitLog("the store is damaged")
	e.awaitTick(e.ams, false)
	m.AwaitPing("sim0", "sim1", "native")
	harness.Check(t, publish(t.Context(), m, everyone(), e.history.ask(e.ams, everyone())))
	harness.Await(t, "a return", func() (err error) {
		e.history.with(func() {
			if len(e.history.acknowledged) == 0 {
				err = errors.New("none is acknowledged")
			}
		})
		return err
	})
	e.ams.wan.Each((*harness.Proxy).Heal)
	e.awaitPromises()
}
