package states

import (
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/apache"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

func apacheStates() []*Func {
	all := []*Func{
		function.Define("apache.configfile", "Keep a file of Apache's configuration, given as data.", apacheConfigFile),
		function.Define("webutil.user_exists", "Keep a user in a password file.", webUserPresent),
		function.Define("webutil.user_absent", "Keep a user out of a password file.", webUserAbsent),
	}
	for _, kind := range apache.Kinds() {
		all = append(all,
			function.Define("apache_"+kind.Noun+".enabled", "Keep an Apache "+kind.Noun+" enabled.",
				apacheSwitch(kind, true)),
			function.Define("apache_"+kind.Noun+".disabled", "Keep an Apache "+kind.Noun+" disabled.",
				apacheSwitch(kind, false)))
	}
	return all
}

func apacheSwitch(kind apache.Kind, on bool) func(context.Context, *Env, named) (state.Result, error) {
	verb := either(on, "enable", "disable")
	return func(ctx context.Context, e *Env, a named) (state.Result, error) {
		changes := []any{"old", either[any](on, nil, a.Name), "new", either[any](on, a.Name, nil)}
		if enabled, err := kind.Enabled(ctx, e.Env, a.Name); err != nil || enabled == on {
			return state.OK("%s already %sd.", a.Name, verb), err
		} else if e.Test {
			return state.Would("Apache %s %s is set to be %sd.", kind.Noun, a.Name, verb).With(changes...), nil
		} else if err := kind.Switch(ctx, e.Env, a.Name, on); err != nil {
			return state.Fail("Failed to %s %s Apache %s (%v)", verb, a.Name, kind.Noun, err), nil
		}
		return state.OK("").With(changes...), nil
	}
}

func apacheConfigFile(_ context.Context, e *Env, c apache.Config) (state.Result, error) {
	text, err := c.Text()
	if err != nil {
		return state.Result{}, err
	}
	old, err := fsedit.ReadOr(c.Path, "")
	if err != nil || strings.TrimSpace(old) == strings.TrimSpace(text) {
		return state.OK("Configuration is up to date."), err
	} else if e.Test {
		return state.Would("Configuration will update.").With("old", old, "new", text), nil
	} else if err := fsedit.WriteText(c.Path, text+"\n", fsedit.Perms{}); err != nil {
		return state.Fail("Failed to create apache configuration: %v", err), nil
	}
	return state.OK("Successfully created configuration.").With("old", old, "new", text), nil
}

type webUserArgs struct {
	named
	File  string `arg:"htpasswd_file,required"`
	RunAs string `arg:"runas"`
}

// htpasswdResult has what htpasswd said as its comment.
func htpasswdResult(user string, result command.Result) state.Result {
	if result.Retcode != 0 {
		return state.Fail("%s", result.Stderr)
	}
	return state.OK("%s", result.Stderr).With(user, true)
}

func webUserPresent(ctx context.Context, e *Env, a struct {
	webUserArgs
	Password function.Opt[string] `arg:"password"`
	Options  string               `arg:"options" doc:"Letters of htpasswd's flags, such as B for bcrypt."`
	Force    bool                 `arg:"force" doc:"Set the password at each run."`
	Update   bool                 `arg:"update" doc:"Set the password if it differs."`
}) (state.Result, error) {
	user := apache.User{File: a.File, Name: a.Name, Password: a.Password.Value, Options: a.Options, RunAs: a.RunAs}
	inOrder, err := user.Listed()
	if inOrder && a.Update && !a.Force {
		inOrder, err = user.Verify(ctx, e.Env)
	}
	switch {
	case err != nil || inOrder && !a.Force:
		return state.OK("User already known"), err
	case !a.Password.Set:
		return state.Fail("User '%s' needs a password", a.Name), nil
	case e.Test:
		return state.Would("User '%s' is set to be added to htpasswd file", a.Name).With(a.Name, true), nil
	}
	result, err := user.Add(ctx, e.Env)
	return htpasswdResult(a.Name, result), err
}

func webUserAbsent(ctx context.Context, e *Env, a webUserArgs) (state.Result, error) {
	user := apache.User{File: a.File, Name: a.Name, RunAs: a.RunAs}
	if listed, err := user.Listed(); !listed {
		return state.OK("User already not in file"), err
	} else if e.Test {
		return state.Would("User '%s' is set to be removed from htpasswd file", a.Name).With(a.Name, true), nil
	}
	result, err := user.Remove(ctx, e.Env)
	return htpasswdResult(a.Name, result), err
}
