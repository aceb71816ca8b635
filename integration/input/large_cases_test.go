package input

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
)

var largeOnTheMaster = []largeInput{
	{"gitfs-branches", 30, ofMaster, func(b *testing.B, n int) layout {
		repo := gittest.New(b)
		repo.Branch(2000, n)
		return layout{
			options: "fileserver_backend: [gitfs]\ngitfs_provider: gitcli\ngitfs_remotes: ['file://" + repo.Dir + "']",
			call:    []string{"state.apply"}, want: "Succeeded: 1",
			before: func(m *harness.Node) {
				repo.Commit("b0", nil)
				m.Run("salt-run", "fileserver.update").Want(0)
			},
		}
	}},
	{"git-pillar", 30, ofMaster, func(b *testing.B, n int) layout {
		repo, files := gittest.New(b), map[string]string{"top.sls": "base:\n  '*':\n" + lines(n, "    - app#N\n")}
		for i := range n {
			files[fmt.Sprintf("app%d/init.sls", i)] = fmt.Sprintf("app%d: {host: {{ grains.id }}, port: %[1]d, tags: [a, b]}", i)
		}
		repo.Commit("master", files)
		return layout{
			options: "git_pillar_provider: gitpython\next_pillar: [git: ['master file://" + repo.Dir + "']]",
			call:    []string{"pillar.keys", fmt.Sprint("app", n-1)}, want: "port",
			before: func(m *harness.Node) { m.Run("salt-run", "git_pillar.update").Want(0) },
		}
	}},
	{"gpg-values", 20, ofMaster, gpgValues},
	{"top-patterns", 200, ofMaster, func(_ *testing.B, n int) layout {
		return layout{files: map[string]string{
			"pillar/top.sls": "base:\n" + lines(n, "  '(web|db)#N(\\..*)?$': [match: pcre, p]\n"), "pillar/p.sls": "a: {found: 1}",
		}, call: []string{"pillar.keys", "a"}, want: "found"}
	}},
	{"file-tree", 100, ofMaster, func(_ *testing.B, n int) layout {
		files := map[string]string{}
		for i := range n {
			files[fmt.Sprintf("tree/hosts/web1/certs/d%d/f%d", i/20, i)] = strings.Repeat("x", 1500)
		}
		return layout{options: "ext_pillar: [file_tree: {root_dir: @DIR@/tree}]", files: files, call: []string{"pillar.keys", "certs"}, want: "d0"}
	}},
	{"recurse-in-a-tree", 2000, ofMaster, func(b *testing.B, n int) layout {
		files := map[string]string{"states/a.sls": lines(20, b.TempDir()+"/#N: {file.recurse: [source: 'salt://f/#N/files']}\n")}
		for i := range n {
			files[fmt.Sprintf("states/f/%d/files/%d/%d", i/20, i/5, i)] = "x"
		}
		return layout{files: files, want: "Succeeded: 20"}
	}},
	{"served-megabytes", 10, ofBoth, func(b *testing.B, n int) layout {
		copied := b.TempDir() + "/copy"
		return layout{
			files: map[string]string{"states/a.sls": copied + ": {file.managed: [source: 'salt://large']}"}, want: "changed=1",
			before: func(m *harness.Node) {
				_ = os.Remove(copied) // the first call makes it
				harness.Write(b, m.Dir, map[string]string{"states/large": harness.Noise(n << 20)})
			},
		}
	}},
}

func gpgValues(b *testing.B, n int) layout {
	harness.Need(b, "gpg", "gpgconf")
	home, err := os.MkdirTemp("", "gpg") //nolint:usetesting // the agent's socket needs a short path
	harness.Check(b, err)
	b.Cleanup(func() {
		_ = errors.Join(exec.Command("gpgconf", "--homedir", home, "--kill", "all").Run(), os.RemoveAll(home))
	})
	gpg := func(input string, args ...string) string {
		cmd := exec.Command("gpg", append([]string{"--homedir", home, "--batch", "--quiet"}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.Output()
		harness.Check(b, err)
		return string(out)
	}
	gpg("", "--passphrase", "", "--quick-generate-key", "salt", "rsa3072", "encr")
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "s%d: %q\n", i, gpg(fmt.Sprint("secret", i), "--armor", "--encrypt", "--recipient", "salt"))
	}
	return layout{
		options: "gpg_keydir: " + home, files: map[string]string{"pillar/top.sls": "base: {'*': [s]}", "pillar/s.sls": "#!yaml|gpg\n" + text.String()},
		call: []string{"pillar.get", "s7", "unmask=True"}, want: "secret7",
	}
}

// applying is a masterless run of one SLS file, in which so many states succeed.
func applying(states int, sls string, more ...string) layout {
	l := layout{files: map[string]string{"states/a.sls": sls}, want: fmt.Sprint("Succeeded: ", states)}
	for i := 0; i < len(more); i += 2 {
		l.files[more[i]] = more[i+1]
	}
	return l
}

// rewriting puts a file back before each call.
func (l layout) rewriting(b *testing.B, name, text string) layout {
	l.before = func(n *harness.Node) { harness.Write(b, n.Dir, map[string]string{name: text}) }
	return l
}

var largeOnTheMinion = []largeInput{
	{"owned-files", 5000, ofCommand, func(_ *testing.B, n int) layout {
		l := applying(1, "@DIR@/d: {file.directory: [user: {{ grains.username }}, group: {{ grains.groupname }}, recurse: [user, group]]}")
		for i := range n {
			l.files[fmt.Sprintf("d/%d/%d", i/100, i)] = ""
		}
		return l
	}},
	{"users", 100, ofCommand, func(_ *testing.B, n int) layout {
		l := applying(2*n, lines(n, "u#N: {group.present: [], user.present: [groups: [u#N], createhome: false]}\n"),
			"passwd", "root:x:0:0::/root:/bin/sh\n"+lines(n, "u#N:x:1#N:1#N::/:/bin/sh\n"),
			"group", "root:x:0:\n"+lines(n, "u#N:x:1#N:\n"), "shadow", lines(n, "u#N:!:20000:0:99999:7:::\n"))
		l.mounts = "for name in passwd group shadow; do mount --bind @DIR@/$name /etc/$name; done"
		return l
	}},
	{"services", 20, ofCommand, func(_ *testing.B, n int) layout {
		l := applying(n, lines(n, "s#N: {service.running: [enable: true]}\n"), "fake/systemctl", `#!/bin/sh
case $* in *--version*) echo 'systemd 252';; *is-active*) echo active;; *is-enabled*) echo enabled;; *) echo LoadState=loaded; echo ActiveState=active;; esac
`)
		l.options = "grains: {init: systemd}"
		l.mounts = "mount -t tmpfs none /run; mkdir -p /run/systemd/system; chmod +x @DIR@/fake/systemctl; PATH=@DIR@/fake:$PATH"
		return l
	}},
	{"hosts", 300, ofCommand, func(_ *testing.B, n int) layout {
		l := applying(n, lines(n, "h#N: {host.present: [ip: 'fd00::#N']}\n"), "hosts", lines(n, "fd00::#N h#N\n"))
		l.options = "hosts.file: @DIR@/hosts"
		return l
	}},
	{"diff-lines", 1000, ofCommand, func(b *testing.B, n int) layout {
		return applying(1, "@DIR@/f: {file.managed: [source: 'salt://new']}", "states/new", lines(n/2, "[host#N]\nport = 8#N\n")).
			rewriting(b, "f", lines(n/2, "[host#N]\nport = 9#N\n"))
	}},
	{"append-lines", 100_000, ofCommand, func(b *testing.B, n int) layout {
		return applying(1, "@DIR@/f: {file.append: [text: entry last]}").
			rewriting(b, "f", lines(n, "entry #N of a long list, with some more words\n"))
	}},
	{"archive-files", 1000, ofCommand, archiveFiles},
	{"states-requiring-an-sls", 200, ofCommand, func(_ *testing.B, n int) layout {
		return applying(n, "include: [b]\n"+lines(n/2, "a#N: {test.nop: [require: [sls: b]]}\n"), "states/b.sls", lines(n/2, "b#N: test.nop\n"))
	}},
	{"jinja-text", 2000, ofCommand, func(_ *testing.B, n int) layout {
		return jinjaLoop(n, "{% set ns.s = ns.s ~ x ~ ',' %}")
	}},
	{"jinja-unique", 1000, ofCommand, func(_ *testing.B, n int) layout {
		return jinjaLoop(n, "{% if x not in ns.l %}{% set ns.l = ns.l + [x] %}{% endif %}")
	}},
}

func jinjaLoop(n int, body string) layout {
	return applying(1, fmt.Sprintf("{%% set ns = namespace(s='', l=[]) %%}{%% for i in range(%d) %%}{%% set x = 'h' ~ i %%}%s{%% endfor %%}a: test.nop", n, body))
}

func archiveFiles(b *testing.B, n int) layout {
	path := filepath.Join(b.TempDir(), "a.tar.gz")
	file, err := os.Create(path)
	harness.Check(b, err)
	packed := gzip.NewWriter(file)
	archive := tar.NewWriter(packed)
	for i := range n {
		text := lines(100, fmt.Sprintln("line #N of file", i))
		harness.Check(b, archive.WriteHeader(&tar.Header{Name: fmt.Sprintf("app/%d/%d", i/50, i), Mode: 0o644, Size: int64(len(text)), Uid: os.Getuid()}))
		_, err = archive.Write([]byte(text))
		harness.Check(b, err)
	}
	harness.Check(b, errors.Join(archive.Close(), packed.Close(), file.Close()))
	l := applying(1, "@DIR@/out: {archive.extracted: [source: "+path+"]}")
	l.before = func(n *harness.Node) { harness.Check(b, os.RemoveAll(n.Path("out"))) }
	return l
}
