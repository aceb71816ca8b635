package command

import (
	"context"
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/minion/internal/account"
)

// environment returns the program's variables. Of a name that occurs twice, the last counts.
func environment(ctx context.Context, spec Spec, user account.User, shell string) []string {
	env := []string{}
	if !spec.CleanEnv {
		env = slices.Clone(spec.Inherited)
		if env == nil {
			env = os.Environ()
		}
		env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "NOTIFY_SOCKET=") })
	}
	if spec.User != "" {
		env = append(env, "USER="+user.Name, "LOGNAME="+user.Name, "HOME="+user.Home)
		env = append(env, loginEnvironment(ctx, user, shell)...)
	}
	if !spec.KeepLocale {
		for name := range strings.FieldsSeq("LC_CTYPE LC_NUMERIC LC_TIME LC_COLLATE LC_MONETARY LC_MESSAGES LC_PAPER " +
			"LC_NAME LC_ADDRESS LC_TELEPHONE LC_MEASUREMENT LC_IDENTIFICATION LANGUAGE") {
			env = append(env, name+"=C")
		}
		if valueIn(env, "LC_ALL") != "" { // it would beat all of those
			env = append(env, "LC_ALL=C")
		}
	}
	env = append(env, spec.Env...)
	if spec.PrependPath != "" {
		env = append(env, "PATH="+spec.PrependPath+":"+valueIn(env, "PATH"))
	}
	return env
}

// loginEnvironment asks su what the user's profile sets. The marker tells the
// answer from whatever the profile prints.
func loginEnvironment(ctx context.Context, user account.User, shell string) []string {
	if os.Geteuid() != 0 {
		return nil
	}
	marker := rand.Text()
	result, _ := Host{}.Run(ctx, Spec{
		Args: []string{"su", "-s", shell, "-c", "printf " + marker + "; env -0; printf " + marker, "-", user.Name},
		Dir:  "/", KeepLocale: true, Timeout: time.Minute,
	})
	parts := strings.Split(result.Stdout, marker)
	if len(parts) != 3 {
		return nil
	}
	return slices.DeleteFunc(strings.Split(parts[1], "\x00"), func(entry string) bool {
		return !strings.Contains(entry, "=") || strings.HasPrefix(entry, "PWD=")
	})
}

func valueIn(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if text, ok := strings.CutPrefix(entry, name+"="); ok {
			return text
		}
	}
	return ""
}
