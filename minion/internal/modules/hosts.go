package modules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// tableFile reads a file whose path is an option, such as hosts.file. A missing file is empty.
func tableFile(e *Env, name string) (path, text string, err error) {
	path = value.Str(configValue(e, name+".file", "/etc/"+name))
	if text, err = fsedit.ReadText(path); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return path, text, err
}

// tableFunction declares a function over such a file. What it returns as the text is written back if it differs.
func tableFunction[T ~string, A any](name, doc string, run func(T, A) (any, T, error)) *env.Func {
	return function.Define(name, doc, func(ctx context.Context, e *Env, a A) (any, error) {
		table, _, _ := strings.Cut(name, ".")
		path, before, err := tableFile(e, table)
		if err != nil {
			return nil, err
		}
		result, after, err := run(T(before), a)
		if err != nil || string(after) == before {
			return result, err
		}
		if err = fsedit.WriteText(path, string(after), fsedit.Perms{}); err == nil && path == "/etc/aliases" && e.Runner.Which("newaliases") != "" {
			_, err = e.Output(ctx, "newaliases")
		}
		return result, err
	})
}

type hostPair struct {
	IP   string `arg:"ip,required"`
	Name string `arg:"alias,required"`
}

func hostsFunctions() []*env.Func {
	type hosts = textedit.Hosts
	return []*env.Func{
		tableFunction("hosts.list_hosts", "Return the hosts file by address.", func(text hosts, _ none) (any, hosts, error) {
			all, comments := value.NewDict(), 0
			for _, h := range text.All() {
				if h.IP == "" {
					all.Set(fmt.Sprint("comment-", comments), value.NewList(h.Comment))
					comments++
				} else if all.Set(h.IP, value.NewDict("aliases", value.StringList(h.Names))); h.Comment != "" {
					all.Dict(h.IP).Set("comment", h.Comment)
				}
			}
			return all, text, nil
		}),
		tableFunction("hosts.get_ip", "Return the first address of a name.", func(text hosts, a struct {
			Name string `arg:"host,required"`
		}) (any, hosts, error) {
			for _, h := range text.All() {
				if slices.Contains(h.Names, a.Name) {
					return h.IP, text, nil
				}
			}
			return "", text, nil
		}),
		tableFunction("hosts.get_alias", "Return the names of an address.", func(text hosts, a struct {
			IP string `arg:"ip,required"`
		}) (any, hosts, error) {
			return text.Of(a.IP).Names, text, nil
		}),
		tableFunction("hosts.has_pair", "Tell whether an address has a name.", func(text hosts, a hostPair) (any, hosts, error) {
			return text.Has(a.IP, a.Name), text, nil
		}),
		tableFunction("hosts.add_host", "Give an address another name.", func(text hosts, a hostPair) (any, hosts, error) {
			if !text.Has(a.IP, a.Name) {
				text = text.Update(a.IP, func(h *textedit.Host) { h.Names = append(h.Names, a.Name) })
			}
			return true, text, textedit.OneLine(a.IP, a.Name)
		}),
		tableFunction("hosts.rm_host", "Take a name from an address.", func(text hosts, a hostPair) (any, hosts, error) {
			return true, text.Remove(a.IP, a.Name), nil
		}),
		tableFunction("hosts.set_host", "Give an address exactly these names.", func(text hosts, a struct {
			hostPair
			Comment string `arg:"comment"`
		}) (any, hosts, error) {
			return true, text.Set(textedit.Host{IP: a.IP, Names: strings.Fields(a.Name), Comment: a.Comment}), textedit.OneLine(a.IP, a.Comment)
		}),
		tableFunction("hosts.set_comment", "Set the comment of an address.", func(text hosts, a struct {
			IP      string `arg:"ip,required"`
			Comment string `arg:"comment,required"`
		}) (any, hosts, error) {
			if text.Of(a.IP).IP == "" {
				return false, text, nil
			}
			return true, text.Update(a.IP, func(h *textedit.Host) { h.Comment = a.Comment }), textedit.OneLine(a.Comment)
		}),
	}
}

type aliasArg struct {
	Name string `arg:"alias,required"`
}

type aliasTarget struct {
	aliasArg
	Targets []string `arg:"target,required"`
}

func (a aliasTarget) target() (string, error) {
	target := strings.Join(a.Targets, ", ")
	if a.Name == "" || target == "" {
		return "", function.Invalid("alias and target can not be empty strings")
	}
	return target, textedit.OneLine(a.Name, target)
}

func aliasesFunctions() []*env.Func {
	type aliases = textedit.Aliases
	return []*env.Func{
		tableFunction("aliases.list_aliases", "Return the mail aliases.", func(text aliases, _ none) (any, aliases, error) {
			return text.Targets(), text, nil
		}),
		tableFunction("aliases.get_target", "Return the target of an alias.", func(text aliases, a aliasArg) (any, aliases, error) {
			return text.Targets()[a.Name], text, nil
		}),
		tableFunction("aliases.has_target", "Tell whether an alias has a target.", func(text aliases, a aliasTarget) (any, aliases, error) {
			target, err := a.target()
			return text.Targets()[a.Name] == target, text, err
		}),
		tableFunction("aliases.set_target", "Set an alias.", func(text aliases, a aliasTarget) (any, aliases, error) {
			target, err := a.target()
			return true, text.Set(a.Name, target), err
		}),
		tableFunction("aliases.rm_alias", "Remove an alias.", func(text aliases, a aliasArg) (any, aliases, error) {
			return true, text.Set(cmp.Or(a.Name, ":"), ""), nil
		}),
	}
}
