package estate

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const (
	// shutDown is the ioctl FS_IOC_SHUTDOWN. With noLogFlush it writes neither data nor the journal.
	shutDown   = 0x8004587d
	noLogFlush = 2

	driveSize = 2 << 30
)

// dataFolders are a master's cachedir and pki_dir.
var dataFolders = []string{"cache", "pki"}

// drive is an ext4 on a loop device, with a master's dataFolders. Unlike a tmpfs, it can lose what was not synced.
type drive struct {
	master *harness.Node
	device *os.File
	root   string
}

// newDrive moves the data of a master that has not started yet. It fails where loop devices are not allowed.
func newDrive(m *harness.Node) (*drive, error) {
	if os.Getenv(ownMounts) == "" {
		return nil, errors.New("the test has no mount namespace")
	}
	dir := m.T.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, diskSize); err != nil { // so that a sync is quick
		return nil, err
	}
	m.T.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	device, err := format(filepath.Join(dir, "image"))
	if err != nil {
		return nil, err
	}
	m.T.Cleanup(func() { _ = device.Close() })
	d := &drive{m, device, filepath.Join(dir, "root")}
	if err := errors.Join(os.Mkdir(d.root, 0o755), d.mountRoot()); err != nil {
		return nil, err
	}
	for _, folder := range dataFolders {
		harness.Check(m.T, os.MkdirAll(m.Path(folder), 0o755))
		copyTree(m.T, m.Path(folder), d.root)
		m.T.Cleanup(func() { _ = unix.Unmount(m.Path(folder), unix.MNT_DETACH) })
	}
	harness.Check(m.T, unix.Unmount(d.root, 0)) // which syncs
	d.mount()
	return d, nil
}

// format makes an image, and returns its loop device. The kernel frees that when it is closed and unmounted.
func format(path string) (*os.File, error) {
	image, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	if err := image.Truncate(driveSize); err != nil {
		return nil, err
	}
	mkfs := exec.Command("mkfs.ext4", "-q", "-m", "0", "-E", "lazy_itable_init=1,lazy_journal_init=1", path)
	if out, err := mkfs.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, out)
	}
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), config); err == nil {
			return device, nil
		}
		_ = device.Close()
		if !errors.Is(err, unix.EBUSY) { // which means that another process took it first
			return nil, err
		}
	}
}

func (d *drive) mountRoot() error {
	return unix.Mount(d.device.Name(), d.root, "ext4", 0, "noinit_itable")
}

func (d *drive) mount() {
	harness.Check(d.master.T, d.mountRoot())
	for _, folder := range dataFolders {
		harness.Check(d.master.T, unix.Mount(filepath.Join(d.root, folder), d.master.Path(folder), "", unix.MS_BIND, ""))
	}
}

// dropUnsynced loses all that is only in the kernel's memory, and mounts the drive again. The master must not run.
func (d *drive) dropUnsynced() {
	t := d.master.T
	root, err := os.Open(d.root)
	harness.Check(t, err)
	harness.Check(t, errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), shutDown, noLogFlush), root.Close()))
	for _, dir := range []string{d.master.Path("cache"), d.master.Path("pki"), d.root} {
		harness.Await(t, "the last user of "+dir+" to end", func() error { return unix.Unmount(dir, 0) })
	}
	d.mount()
}

func (d *drive) sync() {
	root, err := os.Open(d.root)
	harness.Check(d.master.T, err)
	harness.Check(d.master.T, errors.Join(unix.Syncfs(int(root.Fd())), root.Close()))
}

// fill gives all free blocks to one file.
func (d *drive) fill() (undo func()) {
	t := d.master.T
	ballast, err := os.Create(filepath.Join(d.root, "ballast"))
	harness.Check(t, err)
	defer ballast.Close()
	if err := unix.Fallocate(int(ballast.Fd()), 0, 0, driveSize); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the drive is not full: %v", err)
	}
	return func() {
		harness.Check(t, os.Remove(ballast.Name()))
		d.sync() // or a power cut would fill it again
	}
}

// cutPower hits one master with its syndic, or at times all of a site. The checker excuses nothing for it.
func (s *storm) cutPower(at *site) (string, func()) {
	victims := []*harness.Node{pick(s.random.IntN, at.masters)}
	if s.random.IntN(3) == 0 {
		victims = at.masters
	}
	var daemons []*harness.Node
	for _, m := range victims {
		daemons = append(daemons, at.host(m)...)
	}
	end := killAll(daemons)
	for _, m := range victims {
		s.drives[m].dropUnsynced()
	}
	return addresses(victims), end
}

func TestAPowerCutLosesWhatWasNotSynced(t *testing.T) {
	m := harness.NewMaster(t, harness.Natron(t), "")
	d, err := newDrive(m)
	if err != nil {
		t.Skip("there is no loop device: ", err)
	}
	harness.Write(t, m.Dir, map[string]string{"cache/synced": "text", "cache/unsynced": "text"})
	file, err := os.Open(m.Path("cache/synced"))
	harness.Check(t, err)
	harness.Check(t, errors.Join(file.Sync(), file.Close()))

	d.dropUnsynced()
	if got := harness.Read(t, m.Path("cache/synced")); got != "text" {
		t.Errorf("the synced file holds %q", got)
	}
	if got, _ := os.ReadFile(m.Path("cache/unsynced")); len(got) > 0 {
		t.Errorf("the other file still holds %q", got)
	}
}
