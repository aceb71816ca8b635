package command

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
)

func (k *keyCommand) mayUseKeyFolder() bool {
	return !errors.Is(unix.Faccessat(unix.AT_FDCWD, k.cfg.PKIDir, unix.W_OK, unix.AT_EACCESS), os.ErrPermission)
}

// asUser does the work through wheel functions, so that the user's grants for those decide.
func (k *keyCommand) asUser(ctx context.Context, action, match string, terminal io.Writer) error {
	if k.change.KeepData || k.change.KeepFleetKey {
		return errors.New("--preserve-minions and --rotate-aes-key are for root and the master's user only")
	}
	connect := k.connectAsUser
	if k.site != "" { // root needs no grant
		connect = k.connect
	}
	if err := connect(ctx); err != nil {
		return err
	}
	defer k.conn.Close()
	var result *value.Dict
	var err error
	switch {
	case action == "list" && len(masterd.KeyFoldersNamed(match)) > 1:
		if result, err = k.wheel(ctx, "key.list_all"); err == nil {
			result.Delete("local")
		}
	case action == "list" || action == "print" || action == "finger":
		result, err = k.wheel(ctx, "key."+action, "match", match)
	default:
		return k.changeAsUser(ctx, subject.KeyAction(action), match, terminal)
	}
	if err != nil {
		return err
	}
	return k.printer.Print(result, "key")
}

func (k *keyCommand) wheel(ctx context.Context, name string, keywords ...any) (*value.Dict, error) {
	args := function.Args{Keywords: value.NewDict(keywords...)}
	if k.site != "" {
		args.Positional = []any{k.site, name}
		name = subject.SiteWheel
	}
	call := subject.RunnerCall{Caller: caller(), Function: name, Wheel: true, Args: wire.Marshal(args.Wire())}
	result, err := subject.RunRunner.Call(ctx, k.conn, call)
	if err != nil {
		return nil, err
	}
	d, ok := result.Value.Value().(*value.Dict)
	if result.Failed || !ok {
		return nil, errors.New(value.Str(result.Value.Value()))
	}
	return d, nil
}

func (k *keyCommand) changeAsUser(ctx context.Context, action subject.KeyAction, match string, terminal io.Writer) error {
	k.change.Action = action
	k.include.Accepted, k.include.Rejected = k.include.Accepted || k.includeAll, k.include.Rejected || k.includeAll
	matched, err := k.wheel(ctx, "key.glob_match", "match", match)
	if err != nil {
		return err
	}
	chosen, ids := value.NewDict(), []subject.MinionID(nil)
	for _, folder := range k.include.Sources(action) {
		var there []subject.MinionID
		if function.Convert(matched.Get(string(folder)), &there) == nil && len(there) > 0 {
			chosen.Set(string(folder), value.StringList(there))
			ids = append(ids, there...)
		}
	}
	if len(ids) == 0 {
		k.say("The key glob '%s' does not match any %s keys.", match, k.statesTried())
		return nil
	}
	done := strings.TrimSuffix(string(action), "e") + "ed"
	if proceed, err := k.announce(done, chosen, terminal); !proceed {
		return err
	}
	// One call for each id, so that a grant's limit on match holds for each, and only what was shown is changed.
	for _, id := range ids {
		if strings.ContainsAny(id, "*?[,") {
			err = errors.Join(err, errors.New("the id "+id+" reads as a glob, so only root can change its key"))
			continue
		}
		_, failed := k.wheel(ctx, "key."+string(action), "match", id,
			"include_accepted", k.include.Accepted, "include_rejected", k.include.Rejected, "include_denied", k.include.Denied)
		if err = errors.Join(err, failed); failed == nil {
			k.say("Key for minion %s %s.", id, done)
		}
	}
	return err
}
