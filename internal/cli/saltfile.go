package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// saltfileFlags are the keys of a Saltfile whose flags have quite another name.
var saltfileFlags = map[string]string{
	"ssh_askpass": "askpass", "ssh_key_deploy": "key-deploy", "ssh_run_pre_flight": "pre-flight",
	"ssh_remote_port_forwards": "remote-port-forwards", "ssh_update_roster": "update-roster",
	"batch": "batch-size", "eauth": "auth", "mktoken": "make-token",
}

// saltfilePath returns the Saltfile in force, or "".
func (c *Command) saltfilePath() string {
	if c.saltfile != "" {
		return c.saltfile
	}
	for _, usual := range []string{"Saltfile", expandHome("~/.salt/Saltfile")} {
		if info, err := os.Stat(usual); err == nil && !info.IsDir() {
			return usual
		}
	}
	return ""
}

func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, _ := os.UserHomeDir() // without one, the file is not found
		return filepath.Join(home, rest)
	}
	return path
}

// readSaltfile takes the command's section of the Saltfile. A key sets a flag that the command line has left alone,
// or else an option.
func (c *Command) readSaltfile() error {
	path := c.saltfilePath()
	if path == "" || c.Flags.Lookup("saltfile") == nil {
		return nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return fmt.Errorf("cannot read the Saltfile: %w", err)
	}
	data, err := yaml.Load(text)
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n") // the rest quotes the file
		return fmt.Errorf("%s: %s", path, first)
	}
	all, isMap := data.(*value.Dict)
	if !isMap && data != nil || all.Dict(c.Name) == nil && all.Get(c.Name) != nil {
		return fmt.Errorf("%s must map %s to its options", path, c.Name)
	}
	c.saltfileOptions = value.NewDict()
	for key, v := range all.Dict(c.Name).All() {
		if err := c.takeFromSaltfile(value.Str(key), v); err != nil {
			return fmt.Errorf("%s: %v: %w", path, key, err)
		}
	}
	if info, err := os.Stat(c.ConfigDir); all.Dict(c.Name).Has("config_dir") && (err != nil || !info.IsDir()) {
		return fmt.Errorf("%s: the configuration folder %s does not exist", path, c.ConfigDir)
	}
	return nil
}

func (c *Command) takeFromSaltfile(key string, v any) error {
	name := cmp.Or(saltfileFlags[key], strings.ReplaceAll(key, "_", "-"))
	flag := c.Flags.Lookup(cmp.Or(c.aliases[name], name))
	if flag == nil || slices.ContainsFunc(c.options, func(o optionFlag) bool { return o.option == key }) {
		c.saltfileOptions.Set(key, v)
		return nil
	}
	if flag.Changed || v == false && flag.Value.Type() == "bool" {
		return nil
	}
	for _, item := range value.AsList(v) {
		if err := c.Flags.Set(flag.Name, expandHome(value.Str(item))); err != nil {
			return err
		}
	}
	return nil
}
