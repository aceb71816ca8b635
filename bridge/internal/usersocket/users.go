package usersocket

import (
	"context"
	"fmt"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

const lookupTimeout = 10 * time.Second

// localCaller names the owner of a user id. A static binary reads only /etc/passwd
// and /etc/group itself, so it asks getent and id for what a directory holds.
func (e *Edge) localCaller(ctx context.Context, uid int) (subject.Caller, error) {
	caller := subject.Caller{Login: subject.LoginLocal, From: origin(uid)}
	account, err := user.LookupId(strconv.Itoa(uid))
	if err == nil {
		caller.User = account.Username
	} else {
		line, _ := subprocess.Run(ctx, subprocess.Spec{
			Args: []string{"getent", "passwd", strconv.Itoa(uid)}, Timeout: lookupTimeout,
		})
		caller.User, _, _ = strings.Cut(line, ":")
	}
	if caller.User == "" {
		return caller, fmt.Errorf("the user id %d has no name, and publisher_acl goes by names", uid)
	}
	if e.options.Groups != nil {
		names, err := subprocess.Run(ctx, subprocess.Spec{
			Args: []string{"id", "-Gnz", "--", caller.User}, Timeout: lookupTimeout,
		})
		if names == "" && err != nil { // it also fails for one group that has no name
			return caller, fmt.Errorf("cannot find the groups of %s: %w", caller.User, err)
		}
		caller.Groups = e.options.Groups(strings.Split(names, "\x00"))
	}
	return caller, nil
}

func origin(uid int) string { return "uid " + strconv.Itoa(uid) }
