package runners

import (
	"context"
	"crypto"
	"fmt"
	"path"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/wheel"
)

func sshRunners() []runner {
	return []runner{
		function.Define("ssh.cmd", "Run a function on the hosts of the roster, and return their results.", sshCmd),
		function.Define("manage.safe_accept",
			"Accept the pending keys whose fingerprints the hosts of the roster confirm over SSH.", safeAccept),
	}
}

func (e *Env) overSSH(ctx context.Context, t subject.Target, name string, args function.Args) (subject.SSHResults, error) {
	ctx, cancel := context.WithTimeout(ctx, jobclient.RunnerLimit)
	defer cancel()
	return subject.RunSSH.Call(ctx, e.Conn, subject.SSHRequest{
		Caller: e.caller.Delegate(), Target: t, Function: name, Args: wire.Marshal(args.Wire()),
	})
}

func sshCmd(ctx context.Context, e *Env, a struct {
	Target   any         `arg:"tgt,required" doc:"The hosts."`
	Function string      `arg:"fun,required" doc:"The function."`
	Args     []any       `arg:"arg" doc:"Its arguments."`
	Timeout  any         `arg:"timeout" doc:"Has no effect: ssh_timeout bounds the login."`
	Type     string      `arg:"tgt_type" default:"glob" doc:"Kind of target."`
	Keywords *value.Dict `arg:"kwarg" doc:"Its keyword arguments."`
},
) (*value.Dict, error) {
	args := function.Args{Positional: a.Args, Keywords: a.Keywords}
	done, err := e.overSSH(ctx, subject.TargetOf(a.Target, a.Type), a.Function, args)
	results := value.NewDict()
	for _, ret := range done.Returns {
		load := ret.Load(done.JID)
		load.Set("fun", a.Function)
		load.Set("fun_args", args.Wire())
		results.Set(ret.Host, load.Marshal())
	}
	return results, err
}

// safeAccept accepts the very key that it has compared, so that another cannot take its place meanwhile.
func safeAccept(ctx context.Context, e *Env, a struct {
	Target any    `arg:"target,required" doc:"The hosts."`
	Type   string `arg:"tgt_type" default:"glob" doc:"Kind of target."`
	PKIDir string `arg:"pki_dir,keyword" default:"/etc/salt/pki/minion" doc:"Where the minions keep their keys."`
},
) (value.Tuple, error) {
	args := function.Args{Positional: []any{path.Join(a.PKIDir, "minion.pub")}}
	done, err := e.overSSH(ctx, subject.TargetOf(a.Target, a.Type), "file.read", args)
	if err != nil {
		return nil, err
	}
	keys, err := subject.ListKeys.Call(ctx, e.Conn, subject.KeyQuery{PEM: true})
	if err != nil {
		return nil, err
	}
	accepted, failures, confirmed := value.NewDict(), value.NewDict(), subject.KeyList{}
	for _, ret := range done.Returns {
		answer := value.Str(ret.Value.Value())
		_, noKey := wire.ParsePublicKey(answer)
		finger := wire.Fingerprint(answer, crypto.SHA256)
		pem, isPending := keys[subject.FolderPending][ret.Host]
		switch _, isAccepted := keys[subject.FolderAccepted][ret.Host]; {
		case ret.Retcode != 0:
			failures.Set(ret.Host, answer)
		case noKey != nil:
			failures.Set(ret.Host, "Its minion.pub holds no public key")
		case isAccepted:
		case !isPending:
			failures.Set(ret.Host, fmt.Sprintf("Minion key %s not found by salt-key", ret.Host))
		case wire.Fingerprint(pem, crypto.SHA256) != finger:
			failures.Set(ret.Host, fmt.Sprintf("Minion key %s does not match the key in salt-key: %s",
				finger, wire.Fingerprint(pem, crypto.SHA256)))
		default:
			accepted.Set(ret.Host, finger)
			confirmed.Add(subject.FolderPending, ret.Host, pem)
		}
	}
	if failures.Len() > 0 {
		function.SetRetcode(ctx, 1)
		fmt.Fprintln(e.Out, "safe_accept failed on the following minions:")
	}
	for id, message := range failures.All() {
		fmt.Fprintf(e.Out, "%s\n%s\n%s\n\n", id, strings.Repeat("-", len(value.Str(id))), message)
	}
	if len(confirmed) > 0 {
		client := wheel.Env{Config: e.Config, Conn: e.Conn, Caller: e.caller}
		if confirmed, err = client.Change(ctx, subject.KeyChange{Action: subject.AcceptKey, Keys: confirmed}); err != nil {
			return nil, err
		}
	}
	if len(confirmed) == 0 {
		accepted.Clear()
	}
	fmt.Fprintf(e.Out, "Accepted %d keys\n", accepted.Len())
	return value.Tuple{accepted, failures}, nil
}
