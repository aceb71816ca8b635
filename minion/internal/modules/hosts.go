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
	"github.com/natron-salt/natron/internal/sys/filestamp"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// tablePath returns the file behind a function: hosts.file or aliases.file.
func tablePath(e *Env, function string) string {
	name, _, _ := strings.Cut(function, ".")
	return value.Str(configValue(e, name+".file", "/etc/"+name))
}

// readTable takes a missing file for an empty one.
func readTable(path string) (string, error) {
	text, err := fsedit.ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return text, err
}

// lookupFunction declares a function that only looks into such a file. A job indexes each version of the file once.
func lookupFunction[T ~string, I, A any](name, doc string, index func(T) I, run func(I, A) (any, error)) *env.Func {
	return function.Define(name, doc, func(_ context.Context, e *Env, a A) (any, error) {
		path := tablePath(e, name)
		indexed, err := env.Memo[filestamp.Memo[I]](e).Get(path, func() (I, error) {
			text, err := readTable(path)
			return index(T(text)), err
		})
		if err != nil {
			return nil, err
		}
		return run(indexed, a)
	})
}

// tableFunction declares a function over such a file. What it returns as the text is written back if it differs.
func tableFunction[T ~string, A any](name, doc string, run func(T, A) (any, T, error)) *env.Func {
	return function.Define(name, doc, func(ctx context.Context, e *Env, a A) (any, error) {
		path := tablePath(e, name)
		before, err := readTable(path)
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
		lookupFunction("hosts.get_alias", "Return the names of an address.", hosts.ByIP, func(all map[string]textedit.Host, a struct {
			IP string `arg:"ip,required"`
		}) (any, error) {
			return slices.Clone(all[a.IP].Names), nil
		}),
		lookupFunction("hosts.has_pair", "Tell whether an address has a name.", hosts.ByIP, func(all map[string]textedit.Host, a hostPair) (any, error) {
			return slices.Contains(all[a.IP].Names, a.Name), nil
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
		lookupFunction("aliases.get_target", "Return the target of an alias.", aliases.Targets, func(targets map[string]string, a aliasArg) (any, error) {
			return targets[a.Name], nil
		}),
		lookupFunction("aliases.has_target", "Tell whether an alias has a target.", aliases.Targets, func(targets map[string]string, a aliasTarget) (any, error) {
			target, err := a.target()
			return targets[a.Name] == target, err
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
