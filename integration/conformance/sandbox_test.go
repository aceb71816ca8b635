package conformance

import (
	"bufio"
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// holdSandbox lays a throw-away overlay over a system, shows it some folders, and waits inside it.
const holdSandbox = `set -e
base=$1 layers=$2 site=$3 programs=$4
mount --make-rprivate /
mount -t tmpfs tmpfs "$layers"
cd "$layers"
mkdir upper scratch root
mount -t overlay overlay -o "lowerdir=$base,upperdir=upper,workdir=scratch" root
cd root
mkdir -p ".$site" ".$programs" run
mount -t tmpfs -o mode=755 tmpfs run
mount --bind -o ro "$programs" ".$programs"
mount --bind "$site" ".$site"
mount --rbind /dev dev
mount -t proc proc proc
exec chroot . sh -c 'echo ready; exec cat'`

// enterSandbox returns the words that run a program on a Debian system of its own, with no network.
// All that the program changes outside site is gone when the test ends.
func enterSandbox(t *testing.T, site, program string) []string {
	base := cmp.Or(os.Getenv("SALT_CHROOT"), "/")
	if release, _ := os.ReadFile(filepath.Join(base, "etc/debian_version")); !bytes.HasPrefix(release, []byte("12.")) || os.Geteuid() != 0 {
		t.Skip("needs root, and Debian 12 on this host or in SALT_CHROOT")
	}
	programs := filepath.Dir(program)
	if *useSalt || *record { // Salt's Python is looked for below the same top folder
		programs = "/" + strings.Split(program, "/")[1]
	}
	var complaints bytes.Buffer
	holder := exec.Command("sh", "-c", holdSandbox, "sh", base, t.TempDir(), site, programs)
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC}
	holder.Stderr = &complaints
	hold, said := must(holder.StdinPipe()), must(holder.StdoutPipe())
	if err := holder.Start(); err != nil {
		t.Skipf("cannot make namespaces: %v", err)
	}
	t.Cleanup(func() {
		hold.Close()
		_ = holder.Wait() // its end takes every process of the sandbox along
	})
	if line, _ := bufio.NewReader(said).ReadString('\n'); line != "ready\n" {
		_ = holder.Wait()
		t.Skipf("cannot mount an overlay: %s", &complaints)
	}
	return []string{"nsenter", "--target", strconv.Itoa(holder.Process.Pid), "--mount", "--net", "--pid", "--uts", "--ipc", "--root", "--wd", "--",
		"env", "-i", "-C", site + "/work", "PATH=" + site + "/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "SHELL=/bin/sh", "LANG=C.UTF-8"}
}
