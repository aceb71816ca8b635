package grains

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
)

func uname() (name unix.Utsname) {
	_ = unix.Uname(&name) // it cannot fail on a valid pointer
	return name
}

func (p probe) kernel() *value.Dict {
	name := uname()
	text := func(field [65]byte) string { return unix.ByteSliceToString(field[:]) }
	params := value.NewList()
	words, _ := command.Split(p.read("/proc/cmdline"))
	for _, word := range words {
		if parts := strings.Split(word, "="); len(parts) == 2 {
			params.Append(value.Tuple{parts[0], strings.Trim(parts[1], `"`)})
		} else {
			params.Append(value.Tuple{parts[0], nil})
		}
	}
	secureBoot := false
	if found, _ := filepath.Glob(p.root + "/sys/firmware/efi/efivars/SecureBoot-*"); len(found) == 1 {
		state, _ := os.ReadFile(found[0])
		secureBoot = len(state) > 0 && state[len(state)-1] == 1
	}
	return value.NewDict("kernel", text(name.Sysname), "nodename", text(name.Nodename), "kernelrelease", text(name.Release),
		"kernelversion", text(name.Version), "cpuarch", text(name.Machine), "kernelparams", params, "ps", "ps -efHww",
		"efi", p.exists("/sys/firmware/efi/efivars") || p.exists("/sys/firmware/efi/vars"), "efi-secure-boot", secureBoot,
		"transactional", p.runner.Which("transactional-update") != "")
}

func (p probe) services() *value.Dict {
	grains := value.NewDict("init", p.initSystem())
	if p.runner.Which("localectl") != "" {
		text, _ := p.output("systemctl", "--version")
		if lines := strings.Split(text, "\n"); len(lines) > 1 && len(strings.Fields(lines[0])) > 1 {
			grains.Set("systemd", value.NewDict("version", strings.Fields(lines[0])[1], "features", lines[1]))
		}
	}
	if p.runner.Which("selinuxenabled") != "" {
		_, enabled := p.output("selinuxenabled")
		selinux := value.NewDict("enabled", enabled)
		if mode, ok := p.output("getenforce"); ok {
			selinux.Set("enforced", mode)
		}
		grains.Set("selinux", selinux)
	}
	return grains
}

func (p probe) initSystem() string {
	if p.exists("/run/systemd/system") {
		return "systemd"
	}
	words := strings.Fields(strings.ReplaceAll(p.read("/proc/1/cmdline"), "\x00", " "))
	if len(words) > 0 && strings.HasSuffix(p.runner.Which(words[0]), "bin/init") {
		program := strings.ToLower(p.read(p.runner.Which(words[0])))
		for _, name := range []string{"upstart", "sysvinit", "systemd"} {
			if strings.Contains(program, name) {
				return name
			}
		}
	}
	for _, name := range []string{"supervisord", "dumb-init", "tini"} {
		if slices.Contains(words, p.runner.Which(name)) {
			return name
		}
	}
	if slices.Equal(words, []string{"runit"}) || slices.Contains(words, "/sbin/my_init") {
		return "runit"
	}
	return "unknown"
}

// assignments reads a file of shell assignments, such as os-release.
func assignments(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if name, rest, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
			words, _ := command.Split(rest)
			values[name] = strings.Join(words, " ")
		}
	}
	return values
}

func (p probe) distribution() *value.Dict {
	release := assignments(cmp.Or(p.read("/etc/os-release"), p.read("/usr/lib/os-release")))
	fullName := cmp.Or(release["NAME"], "Linux")
	name := osName(fullName, release["ID"])
	family := osFamily(name, release["ID"]+" "+release["ID_LIKE"])
	number, codename := release["VERSION_ID"], release["VERSION_CODENAME"]
	if _, inParens, ok := strings.Cut(release["VERSION"], "("); ok && codename == "" && !slices.Contains([]string{"CentOS", "Fedora"}, name) {
		codename, _, _ = strings.Cut(inParens, ")")
	}
	if _, given := release["VERSION_CODENAME"]; !given {
		codename = cmp.Or(codename, release["PRETTY_NAME"])
	}
	switch name {
	case "CentOS": // os-release holds only the major number
		for word := range strings.FieldsSeq(p.read("/etc/centos-release")) {
			if strings.HasPrefix(word, number+".") {
				number = word
			}
		}
	case "SUSE":
		fullName = strings.TrimPrefix(fullName, "openSUSE ")
	}

	grains := value.NewDict("os", name, "os_family", family, "oscodename", codename, "osfullname", fullName,
		"lsb_distrib_id", cmp.Or(release["NAME"], fullName), "lsb_distrib_release", number, "lsb_distrib_codename", codename, "osrelease", number)
	lsb := assignments(p.read("/etc/lsb-release"))
	for _, key := range []string{"ID", "RELEASE", "CODENAME", "DESCRIPTION"} {
		if text := lsb["DISTRIB_"+key]; text != "" {
			grains.Set("lsb_distrib_"+strings.ToLower(key), text)
		}
	}
	if number != "" { // a rolling release has none of these
		info := dotted(number)
		grains.Set("osrelease_info", value.Tuple(info))
		if major, ok := info[0].(int); ok {
			grains.Set("osmajorrelease", major)
		}
		switch name {
		case "Debian", "Raspbian", "AlmaLinux":
			grains.Set("osfinger", name+"-"+value.Str(info[0]))
		case "Ubuntu", "Pop", "NixOS":
			grains.Set("osfinger", fullName+"-"+number)
		default:
			grains.Set("osfinger", fullName+"-"+value.Str(info[0]))
		}
	}

	var arch string
	switch family {
	case "Debian":
		arch, _ = p.output("dpkg", "--print-architecture")
	case "RedHat", "Suse":
		arch, _ = p.output("rpm", "--eval", "%{_host_cpu}")
	}
	machine := uname().Machine
	grains.Set("osarch", cmp.Or(arch, unix.ByteSliceToString(machine[:])))
	return grains
}

// osName shortens a distribution's name to the one that Salt's users match on.
func osName(fullName, id string) string {
	words := slices.DeleteFunc(strings.Fields(fullName), func(word string) bool {
		return strings.EqualFold(word, "linux") || strings.EqualFold(word, "gnu/linux")
	})
	if known, ok := map[string]string{
		"rhel": "RedHat", "ol": "OEL", "almalinux": "AlmaLinux", "cloudlinux": "CloudLinux", "scientific": "ScientificLinux",
		"sles": "SUSE", "sled": "SUSE", "sles_sap": "SUSE", "sle-micro": "SUSE", "opensuse": "SUSE", "opensuse-leap": "SUSE", "opensuse-tumbleweed": "SUSE",
		"linuxmint": "Mint", "pop": "Pop", "neon": "KDE neon", "archarm": "Arch ARM", "void": "Void", "amzn": "Amazon",
		"alinux": "Alinux", "photon": "VMware Photon OS", "altlinux": "ALT",
	}[id]; ok {
		return known
	}
	return cmp.Or(strings.Join(words, " "), fullName)
}

// osFamily goes by what the distribution says that it is like.
func osFamily(name, ids string) string {
	for id := range strings.FieldsSeq(ids) {
		switch id {
		case "debian", "ubuntu":
			return "Debian"
		case "rhel", "fedora", "centos", "amzn", "photon", "altlinux", "openEuler":
			return "RedHat"
		case "suse", "sles", "opensuse":
			return "Suse"
		case "arch":
			return "Arch"
		case "gentoo":
			return "Gentoo"
		}
	}
	return name
}
