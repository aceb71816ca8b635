package apache

import (
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// User is a user in a password file. The password reaches htpasswd on its standard input.
type User struct {
	File     string `arg:"pwfile,required"`
	Name     string `arg:"user,required"`
	Password string `arg:"password"`
	Options  string `arg:"opts" doc:"Letters of htpasswd's flags, such as B for bcrypt."`
	RunAs    string `arg:"runas"`
}

// Listed reports whether the file has the user.
func (u User) Listed() (bool, error) {
	text, err := fsedit.ReadOr(u.File, "")
	return strings.Contains("\n"+text, "\n"+u.Name+":"), err
}

// hashFlags are the flags that choose a hash. Others, such as c, could empty the file.
var hashFlags = lazyregexp.New(`^[mBdsp25]*(C ?\d+)?$`)

func (u User) htpasswd(ctx context.Context, e *env.Env, flags ...string) (command.Result, error) {
	if strings.HasPrefix(u.File, "-") || strings.HasPrefix(u.Name, "-") ||
		strings.ContainsAny(u.Name+u.Password, "\r\n\x00") {
		return command.Result{}, function.Invalid(
			"a user or a file cannot begin with a dash, and a user or a password must be one line")
	}
	args := append(append([]string{"htpasswd"}, flags...), u.File, u.Name)
	return e.Run(ctx, command.Spec{Args: args, User: u.RunAs, Stdin: u.Password + "\n"})
}

// Add adds the user, or sets the password.
func (u User) Add(ctx context.Context, e *env.Env) (command.Result, error) {
	options := strings.NewReplacer("-", "", "c", "", "b", "").Replace(u.Options)
	if !hashFlags().MatchString(options) {
		return command.Result{}, function.Invalid("'%s' are not flags that choose a hash, such as B or BC12", u.Options)
	}
	letters, cost, hasCost := strings.Cut(options, "C")
	if !fsedit.Exists(u.File) {
		letters += "c"
	}
	if hasCost {
		return u.htpasswd(ctx, e, "-i"+letters, "-C", strings.TrimSpace(cost))
	}
	return u.htpasswd(ctx, e, "-i"+letters)
}

// Remove removes the user.
func (u User) Remove(ctx context.Context, e *env.Env) (command.Result, error) {
	return u.htpasswd(ctx, e, "-D")
}

// Verify reports whether the file has the user with the password.
func (u User) Verify(ctx context.Context, e *env.Env) (bool, error) {
	if listed, err := u.Listed(); !listed {
		return false, err
	}
	if strings.Contains(u.Options, "p") { // htpasswd cannot check plain text on Linux
		text, err := fsedit.ReadText(u.File)
		return strings.Contains("\n"+text+"\n", "\n"+u.Name+":"+u.Password+"\n"), err
	}
	result, err := u.htpasswd(ctx, e, "-iv")
	return result.Retcode == 0, err
}

func describe(ctx context.Context, result command.Result) *value.Dict {
	function.SetRetcode(ctx, result.Retcode)
	return value.NewDict("pid", result.PID, "retcode", result.Retcode, "stdout", result.Stdout, "stderr", result.Stderr)
}

func passwordFunctions() []*env.Func {
	return []*env.Func{
		function.Define("webutil.useradd", "Add a user to a password file, or set the password.",
			func(ctx context.Context, e *env.Env, u User) (*value.Dict, error) {
				result, err := u.Add(ctx, e)
				return describe(ctx, result), err
			}).Alias("apache.useradd"),
		function.Define("webutil.verify", "Tell whether a user has a password.",
			func(ctx context.Context, e *env.Env, u User) (bool, error) { return u.Verify(ctx, e) }),
		function.Define("webutil.userdel", "Remove a user from a password file.",
			func(ctx context.Context, e *env.Env, a struct {
				File  string `arg:"pwfile,required"`
				Name  string `arg:"user,required"`
				RunAs string `arg:"runas"`
				All   bool   `arg:"all_results" doc:"Return the status and both streams, in place of lines."`
			}) (any, error) {
				result, err := User{File: a.File, Name: a.Name, RunAs: a.RunAs}.Remove(ctx, e)
				if described := describe(ctx, result); a.All {
					return described, err
				}
				return strings.Split(result.Stderr, "\n"), err
			}).Alias("apache.userdel"),
	}
}
