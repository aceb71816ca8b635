package sysconf

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/service"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// localePattern takes language_TERRITORY.codeset@modifier apart. A space and a character map may follow.
var localePattern = lazyregexp.New(`^([A-Za-z]\w*)(?:\.([\w-]+))?(@\w+)?(?: ([\w-]+))?$`)

type locale struct{ base, codeset, modifier, charmap string }

func parseLocale(name string) (locale, error) {
	parts := localePattern().FindStringSubmatch(name)
	if parts == nil {
		return locale{}, function.Invalid("'%s' is not the name of a locale, such as en_US.UTF-8", name)
	}
	return locale{parts[1], parts[2], parts[3], parts[4]}, nil
}

// normal returns a form in which en_US.UTF-8 and en_US.utf8 are the same.
func (l locale) normal() string {
	return strings.ToLower(l.base + "." + strings.ReplaceAll(l.codeset, "-", "") + l.modifier)
}

// is reports whether text names the same locale as l.
func (l locale) is(text string) bool {
	other, err := parseLocale(strings.Join(strings.Fields(text), " "))
	return err == nil && other.normal() == l.normal()
}

// localeFile returns the file that holds the system's locale, and the variable in it.
func localeFile(e *env.Env) (path, variable string) {
	booted := service.Booted(e)
	switch family := e.Grains().Text("os_family"); {
	case family == "Debian" && (!booted || !fsedit.Exists("/etc/locale.conf")):
		return "/etc/default/locale", "LANG"
	case family == "Suse" && (!booted || e.Grains().Get("osmajorrelease") == 12):
		return "/etc/sysconfig/language", "RC_LANG"
	case family == "RedHat" && !booted && fsedit.Exists("/etc/sysconfig/i18n"):
		return "/etc/sysconfig/i18n", "LANG"
	}
	return "/etc/locale.conf", "LANG"
}

// SystemLocale returns the system's locale, or "".
func SystemLocale(e *env.Env) (name string, err error) {
	path, variable := localeFile(e)
	text, err := fsedit.ReadOr(path, "")
	for line := range strings.Lines(text) {
		if setting, found := strings.CutPrefix(strings.TrimSpace(line), variable+"="); found {
			name = strings.Trim(setting, `"'`)
		}
	}
	return name, err
}

// SetSystemLocale changes one variable in the file that systemd-localed reads and watches too.
func SetSystemLocale(e *env.Env, name string) error {
	if _, err := parseLocale(name); err != nil {
		return err
	}
	path, variable := localeFile(e)
	text, err := fsedit.ReadOr(path, "")
	if err != nil {
		return err
	}
	wanted := fmt.Sprintf("%s=\"%s\"\n", variable, name)
	lines := slices.Collect(strings.Lines(text))
	for i, line := range lines {
		lines[i] = textedit.EndLine(line)
		if strings.HasPrefix(strings.TrimSpace(line), variable+"=") {
			lines[i] = wanted
		}
	}
	if !slices.Contains(lines, wanted) {
		lines = append(lines, wanted)
	}
	return fsedit.WriteConfig(path, strings.Join(lines, ""))
}

func availableLocales(ctx context.Context, e *env.Env, _ function.None) ([]string, error) {
	text, err := e.Output(ctx, "locale", "-a")
	return strings.Split(text, "\n"), err
}

// HasLocale reports whether a locale has been generated.
func HasLocale(ctx context.Context, e *env.Env, name string) (bool, error) {
	wanted, err := parseLocale(name)
	if err != nil {
		return false, err
	}
	all, err := availableLocales(ctx, e, function.None{})
	return slices.ContainsFunc(all, wanted.is), err
}

// GenerateLocale compiles a locale. Where there is a locale.gen, it lists it there, so that it outlives an upgrade.
func GenerateLocale(ctx context.Context, e *env.Env, name string) error {
	wanted, err := parseLocale(name)
	if err != nil {
		return err
	}
	args := []string{"locale-gen"}
	if fsedit.Exists("/etc/locale.gen") && e.Runner.Which("locale-gen") != "" {
		err = enableLocale(wanted)
		if e.Grains().Text("os_family") == "Debian" {
			args = append(args, "--keep-existing")
		}
	} else {
		charmap := cmp.Or(wanted.charmap, wanted.codeset, "UTF-8")
		if strings.EqualFold(charmap, "utf8") {
			charmap = "UTF-8"
		}
		args = []string{"localedef", "-i", wanted.base + wanted.modifier, "-f", charmap, strings.Fields(name)[0]}
	}
	if err != nil {
		return err
	}
	result, err := e.Exec(ctx, args...)
	if generated, _ := HasLocale(ctx, e, name); err == nil && !generated {
		// Locale-gen hides failures, and localedef exits with 1 on a warning.
		return fmt.Errorf("%s did not make it: %s", args[0], cmp.Or(result.Stderr, result.Stdout))
	}
	return err
}

// enableLocale puts a locale's line of SUPPORTED into locale.gen.
func enableLocale(wanted locale) error {
	const supportedFile = "/usr/share/i18n/SUPPORTED"
	supported, err := fsedit.ReadText(supportedFile)
	if err != nil {
		return err
	}
	entries := strings.Split(supported, "\n")
	found := slices.IndexFunc(entries, wanted.is)
	if found < 0 {
		return fmt.Errorf("%s does not list it; choose a name from there", supportedFile)
	}
	text, err := fsedit.ReadText("/etc/locale.gen")
	lines := slices.Collect(strings.Lines(textedit.EndLine(text)))
	if err != nil || slices.ContainsFunc(lines, wanted.is) {
		return err
	}
	if i := slices.IndexFunc(lines, func(line string) bool {
		return wanted.is(strings.TrimLeft(line, "# \t"))
	}); i >= 0 {
		lines[i] = entries[found] + "\n"
	} else {
		lines = append(lines, entries[found]+"\n")
	}
	return fsedit.WriteConfig("/etc/locale.gen", strings.Join(lines, ""))
}

type localeArgs struct {
	Name string `arg:"locale,required"`
}

func localeFunctions() []*env.Func {
	return []*env.Func{
		function.Define("locale.list_avail", "Return the locales that have been generated.", availableLocales),
		function.Define("locale.avail", "Tell whether a locale has been generated.",
			func(ctx context.Context, e *env.Env, a localeArgs) (bool, error) { return HasLocale(ctx, e, a.Name) }),
		function.Define("locale.gen_locale", "Generate a locale.",
			func(ctx context.Context, e *env.Env, a localeArgs) (bool, error) {
				return true, GenerateLocale(ctx, e, a.Name)
			}).
			Lacks("verbose"),
		function.Define("locale.get_locale", "Return the system's locale.",
			func(_ context.Context, e *env.Env, _ function.None) (string, error) { return SystemLocale(e) }),
		function.Define("locale.set_locale", "Set the system's locale.",
			func(_ context.Context, e *env.Env, a localeArgs) (bool, error) {
				return true, SetSystemLocale(e, a.Name)
			}),
	}
}
