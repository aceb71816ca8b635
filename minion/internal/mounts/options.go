package mounts

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Hints help to hold declared options against the kernel's list, which leaves some out and rewrites others.
type Hints struct {
	Invisible     []string    `arg:"extra_mount_invisible_options" doc:"Options that the kernel does not list."`
	InvisibleKeys []string    `arg:"extra_mount_invisible_keys" doc:"The same, for options with a value."`
	IgnoredByType *value.Dict `arg:"extra_mount_ignore_fs_keys" doc:"Such keys by the type of file system."`
	Translations  *value.Dict `arg:"extra_mount_translate_options" doc:"How the kernel lists an option."`
	Hidden        []string    `arg:"hidden_opts,comma" doc:"As extra_mount_invisible_options."`
}

var (
	// unlisted are the keys of options that mount or its helpers keep to themselves.
	unlisted = strings.Fields(`_netdev actimeo auto backup-volfile-servers bg bind comment credentials defaults
		delay_connect direct-io-mode group intr loop noauto nobootwait nofail nointr nonempty nouser owner pass password
		port rbind reconnect remount retry secretfile soft transform_symlinks user users`)
	// opposites hold the options that show only in that their opposite is missing.
	opposites = map[string]string{
		"exec": "noexec", "suid": "nosuid", "dev": "nodev", "async": "sync", "atime": "noatime",
		"diratime": "nodiratime", "strictatime": "relatime", "norelatime": "relatime",
	}
	sizePattern = lazyregexp.New(`(?i)^(\d+)([kmgt]?)$`)
)

// asListed returns an option as the kernel would list it.
func (h Hints) asListed(option, fstype string) string {
	if translated := h.Translations.Get(option); translated != nil {
		return value.Str(translated)
	}
	key, setting, _ := strings.Cut(option, "=")
	switch size := sizePattern().FindStringSubmatch(setting); {
	case option == "tcp" || option == "udp":
		return "proto=" + option
	case key == "user" && setting != "" && fstype == "cifs":
		return "username=" + setting
	case key == "size" && size != nil:
		n, _ := strconv.ParseInt(size[1], 10, 64)
		return fmt.Sprintf("size=%dk", n<<(10*strings.Index(" kmgt", cmp.Or(strings.ToLower(size[2]), " ")))>>10)
	case key == "mode":
		return "mode=" + strings.TrimLeft(setting, "0")
	case key == "uid":
		if user, known := account.UserNamed(setting); known {
			return "uid=" + strconv.Itoa(user.UID)
		}
	case key == "gid":
		if group, known := account.GroupNamed(setting); known {
			return "gid=" + strconv.Itoa(group.GID)
		}
	}
	return option
}

// missing returns the declared options that a mount does not show.
func (h Hints) missing(r Request, active *Active) (missing []string) {
	var listed []string
	for _, option := range active.AllOptions() {
		listed = append(listed, Hints{}.asListed(option, r.Type))
	}
	if slices.Contains(active.Options, "ro") { // its file system may still be rw, as with a bind mount
		listed = slices.DeleteFunc(listed, func(option string) bool { return option == "rw" })
	}
	if r.Type == "tmpfs" { // it does not list its defaults
		for _, option := range []string{"mode=1777", "uid=0", "gid=0"} {
			key, _, _ := strings.Cut(option, "=")
			if !slices.ContainsFunc(listed, func(other string) bool { return strings.HasPrefix(other, key+"=") }) {
				listed = append(listed, option)
			}
		}
	}
	ignored, _ := value.Items(h.IgnoredByType.Get(r.Type))
	for _, declared := range r.Options {
		option := h.asListed(unescape(declared), r.Type)
		key, _, _ := strings.Cut(option, "=")
		switch opposite := opposites[option]; {
		case slices.Contains(listed, option), opposite != "" && !slices.Contains(listed, opposite):
		case slices.Contains(unlisted, key), strings.HasPrefix(strings.ToLower(key), "x-"):
		case slices.Contains(h.Invisible, option), slices.Contains(h.Hidden, option),
			slices.Contains(h.InvisibleKeys, key):
		case slices.Contains(ignored, any(key)), r.Type == "ramfs" && key == "size":
		default:
			missing = append(missing, option)
		}
	}
	return missing
}

// record is what the kernel listed after it had taken some options. While both stay the
// same, the mount is as declared, whatever the kernel made of the options.
type record struct{ Declared, Listed []string }

func recordPath(e *env.Env, active *Active) string {
	return filepath.Join(e.Config.Cachedir, "mount-options", fmt.Sprintf("%x", sha256.Sum256([]byte(active.Path))))
}

// effective returns the options that a remount could change. Passwords are not among them.
func (r Request) effective() []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(r.Options)), func(option string) bool {
		key, _, _ := strings.Cut(strings.ToLower(option), "=")
		return slices.Contains(unlisted, key) || strings.HasPrefix(key, "x-") ||
			strings.Contains(key, "secret") || strings.Contains(key, "password")
	})
}

// Changed returns the options that call for a remount: those that are missing, or no longer declared.
func (h Hints) Changed(e *env.Env, r Request, active *Active) []string {
	var last record
	text, _ := os.ReadFile(recordPath(e, active))
	_ = json.Unmarshal(text, &last) // without a record, only the kernel's list counts
	changed := h.missing(r, active)
	if slices.Equal(last.Listed, active.AllOptions()) {
		changed = slices.DeleteFunc(changed, func(option string) bool {
			return slices.ContainsFunc(last.Declared, func(taken string) bool {
				return h.asListed(taken, r.Type) == option
			})
		})
		if len(changed) == 0 {
			changed = slices.DeleteFunc(last.Declared, func(option string) bool {
				return slices.Contains(r.Options, option)
			})
		}
	}
	slices.Sort(changed)
	return changed
}

// Remember notes that a mount has the declared options.
func Remember(e *env.Env, r Request, active *Active) error {
	path := recordPath(e, active)
	text, _ := json.Marshal(record{r.effective(), active.AllOptions()})
	if old, _ := os.ReadFile(path); string(old) == string(text) {
		return nil
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(path, text, 0o600))
}
