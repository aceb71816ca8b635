package grains

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

func (p probe) hardware() *value.Dict {
	grains := value.NewDict("num_cpus", 0, "cpu_model", "Unknown", "cpu_flags", value.NewList(), "mem_total", 0, "swap_total", 0)
	cpus, flags := 0, ""
	for line := range strings.Lines(p.read("/proc/cpuinfo") + p.read("/proc/meminfo")) {
		key, text, _ := strings.Cut(line, ":")
		text = strings.TrimSpace(text)
		megabytes := func() int {
			kilobytes, _ := strconv.Atoi(strings.TrimSuffix(text, " kB"))
			return kilobytes / 1024
		}
		switch strings.TrimSpace(key) {
		case "processor":
			cpus++
		case "# processors":
			cpus, _ = strconv.Atoi(text)
		case "vendor_id", "model name", "cpu":
			grains.Set("cpu_model", text)
		case "flags", "Features":
			flags = text
		case "MemTotal":
			grains.Set("mem_total", megabytes())
		case "SwapTotal":
			grains.Set("swap_total", megabytes())
		}
	}
	grains.Set("num_cpus", cpus)
	grains.Set("cpu_flags", value.StringList(strings.Fields(flags)))

	for _, pair := range [][2]string{
		{"biosversion", "bios_version"}, {"biosvendor", "bios_vendor"}, {"biosreleasedate", "bios_date"}, {"boardname", "board_name"},
		{"productname", "product_name"}, {"manufacturer", "sys_vendor"}, {"uuid", "product_uuid"}, {"serialnumber", "product_serial"},
	} {
		if text, err := os.ReadFile(p.root + "/sys/class/dmi/id/" + pair[1]); err == nil {
			grains.Set(pair[0], strings.ToValidUTF8(strings.TrimSpace(string(text)), "\uFFFD"))
		}
	}
	if grains.Has("uuid") {
		grains.Set("uuid", strings.ToLower(grains.Text("uuid")))
	}
	gpus := p.gpus()
	grains.Set("num_gpus", gpus.Len())
	grains.Set("gpus", gpus)
	return grains
}

func (p probe) gpus() *value.List {
	gpus := value.NewList()
	if !p.config.EnableGPUGrains {
		return gpus
	}
	devices, _ := p.output("lspci", "-vmm")
	for device := range strings.SplitSeq(devices, "\n\n") {
		fields := map[string]string{}
		for line := range strings.Lines(device) {
			key, text, _ := strings.Cut(line, ":")
			fields[key] = strings.TrimSpace(text)
		}
		if !slices.Contains([]string{"3d controller", "display controller", "vga compatible controller"}, strings.ToLower(fields["Class"])) {
			continue
		}
		words := strings.FieldsFunc(strings.ToLower(fields["Vendor"]), func(r rune) bool { return r < '0' || r > '9' && r < 'a' || r > 'z' })
		vendor := "unknown"
		for _, name := range slices.Backward([]string{"nvidia", "amd", "ati", "intel", "cirrus logic", "vmware", "matrox", "aspeed"}) {
			if slices.Contains(words, name) {
				vendor = name
			}
		}
		gpus.Append(value.NewDict("vendor", vendor, "model", fields["Device"]))
	}
	return gpus
}

func (p probe) storage() *value.Dict {
	disks, ssds := value.NewList(), value.NewList()
	devices, _ := filepath.Glob(p.root + "/sys/block/*")
	for _, device := range devices {
		if target, _ := os.Readlink(device); strings.HasPrefix(target, "../devices/virtual/") {
			continue
		}
		switch name := filepath.Base(device); strings.TrimSpace(p.read("/sys/block/" + name + "/queue/rotational")) {
		case "0":
			ssds.Append(name)
		case "1":
			disks.Append(name)
		}
	}
	grains := value.NewDict("disks", disks, "ssds", ssds, "fibre_channel_host", p.exists("/sys/class/fc_host"))
	if p.exists("/proc/mdstat") {
		var arrays []string
		for line := range strings.Lines(p.read("/proc/mdstat")) {
			if name, _, ok := strings.Cut(line, " : "); ok && name != "Personalities" {
				arrays = append(arrays, name)
			}
		}
		slices.Sort(arrays)
		grains.Set("mdadm", value.StringList(arrays))
	}
	if names, ok := p.output("vgs", "-o", "vg_name", "--noheadings"); ok {
		groups := value.NewDict()
		for name := range strings.FieldsSeq(names) {
			volumes, _ := p.output("lvs", "-o", "lv_name", "--noheadings", name)
			groups.Set(name, value.StringList(strings.Fields(volumes)))
		}
		grains.Set("lvm", groups)
	}
	return grains
}

// sign says what a text that holds mark reveals. An empty kind or subtype changes nothing.
type sign struct{ mark, kind, subtype string }

func (p probe) virtual() *value.Dict {
	grains := value.NewDict("virtual", "physical")
	judge := func(text string, signs ...sign) bool {
		i := slices.IndexFunc(signs, func(s sign) bool { return strings.Contains(text, s.mark) })
		if i >= 0 && signs[i].kind != "" {
			grains.Set("virtual", signs[i].kind)
		}
		if i >= 0 && signs[i].subtype != "" {
			grains.Set("virtual_subtype", signs[i].subtype)
		}
		return i >= 0
	}
	product := strings.TrimSpace(p.read("/sys/class/dmi/id/product_name"))
	firmware := p.read("/sys/class/dmi/id/sys_vendor") + p.read("/sys/class/dmi/id/bios_vendor") + product
	reported, ok := p.output("virt-what")
	if !ok {
		reported, _ = p.output("systemd-detect-virt")
	}
	if !judge(reported, sign{"lxc", "container", "LXC"}, sign{"podman", "container", "Podman"}, sign{"docker", "container", "Docker"},
		sign{"vmware", "VMware", ""}, sign{"microsoft", "VirtualPC", ""}, sign{"hyperv", "HyperV", ""}, sign{"amazon", "Nitro", "Amazon EC2"},
		sign{"parallels", "Parallels", ""}, sign{"kvm", "kvm", ""}, sign{"qemu", "qemu", ""}, sign{"oracle", "oracle", ""}, sign{"xen", "xen", ""},
		sign{"bochs", "bochs", ""}, sign{"uml", "uml", ""}, sign{"systemd-nspawn", "systemd-nspawn", ""}) {
		judge(firmware, sign{"QEMU", "kvm", ""}, sign{"Bochs", "kvm", ""}, sign{"VMware", "VMware", ""}, sign{"Virtual Machine", "VirtualPC", ""},
			sign{"Parallels", "Parallels", ""}, sign{"SeaBIOS", "kvm", ""}, sign{"Amazon EC2", "Nitro", "Amazon EC2"})
	}
	if own, err := os.Stat(p.root + "/"); err == nil {
		if first, err := os.Stat(p.root + "/proc/1/root/."); err == nil && !os.SameFile(own, first) {
			grains.Set("virtual_subtype", "chroot")
		}
	}
	switch {
	case p.exists("/proc/vz/version"):
		grains.Set("virtual", "openvzhn")
	case p.exists("/proc/vz/veinfo"):
		grains.Set("virtual", "openvzve")
	case p.exists("/proc/xen/xsd_kva"), strings.Contains(p.read("/proc/xen/capabilities"), "control_d"):
		grains.Update(value.NewDict("virtual", "xen", "virtual_subtype", "Xen Dom0"))
	case product == "HVM domU":
		grains.Update(value.NewDict("virtual", "xen", "virtual_subtype", "Xen HVM DomU"))
	case p.exists("/proc/xen/capabilities"):
		grains.Update(value.NewDict("virtual", "xen", "virtual_subtype", "Xen PV DomU"))
	}
	judge(product, sign{"VirtualBox", "VirtualBox", ""}, sign{"RHEV Hypervisor", "kvm", "rhev"}, sign{"oVirt Node", "kvm", "ovirt"},
		sign{"Google", "gce", ""}, sign{"BHYVE", "bhyve", ""}, sign{"AHV", "kvm", "Nutanix AHV"})
	judge(p.read("/proc/1/cgroup"), sign{":/lxc/", "container", "LXC"}, sign{":/kubepods/", "", "kubernetes"}, sign{":/libpod_parent/", "", "libpod"},
		sign{":/system.slice/docker", "container", "Docker"}, sign{":/docker/", "container", "Docker"}, sign{":/docker-ce/", "container", "Docker"})
	if grains.Has("virtual_subtype") && grains.Text("virtual") == "physical" {
		grains.Set("virtual", "virtual")
	}
	if kind := grains.Text("virtual"); strings.Contains(firmware, "Amazon EC2") && (kind == "kvm" || kind == "qemu") {
		grains.Update(value.NewDict("virtual", "Nitro", "virtual_subtype", "Amazon EC2 ("+product+")"))
	}
	return grains
}
