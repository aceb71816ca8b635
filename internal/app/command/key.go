package command

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
)

// keyCommand is one run of salt-key.
type keyCommand struct {
	*session
	include                masterd.KeyInclude
	yes, quiet, includeAll bool
	change                 subject.KeyChange
	site                   string
}

// keyActions are in the order in which Salt picks one. Each has a flag with a glob, and one for all keys.
var keyActions = []struct{ name, short, usage string }{
	{"list", "l", "list the keys in one `state`: accepted, unaccepted, rejected, denied or all"},
	{"print", "p", "print the public keys whose id matches a `glob`"},
	{"accept", "a", "accept the pending keys that match a `glob`"},
	{"reject", "r", "reject the pending keys that match a `glob`"},
	{"delete", "d", "delete the keys that match a `glob`"},
	{"finger", "f", "print the fingerprints of the keys that match a `glob`"},
}

func runKey(ctx context.Context, args []string, stdio cli.Stdio) int {
	k := &keyCommand{session: newSession("salt-key", "[options]", "Manage the keys of minions. It also works while no master is running.", stdio)}
	f := k.Flags
	for _, action := range keyActions {
		f.StringP(action.name, action.short, "", action.usage)
		f.BoolP(action.name+"-all", strings.ToUpper(action.short), false, "as --"+action.name+", for all keys")
	}
	f.BoolVar(&k.include.Accepted, "include-accepted", false, "also reject accepted keys")
	f.BoolVar(&k.include.Rejected, "include-rejected", false, "also accept rejected keys")
	f.BoolVar(&k.include.Denied, "include-denied", false, "also accept or reject denied keys")
	f.BoolVar(&k.includeAll, "include-all", false, "both --include-accepted and --include-rejected")
	f.StringVar(&k.site, "site", "", "work on the keys of this `site` below")
	f.BoolVarP(&k.yes, "yes", "y", false, "do not ask")
	f.BoolVarP(&k.quiet, "quiet", "q", false, "print nothing but questions and errors")
	rotate := f.String("rotate-aes-key", "True", "`False` keeps the fleet key after a deletion, and lets the deleted minion read jobs")
	preserve := f.String("preserve-minions", "False", "`True` keeps the grains, pillar and mine of deleted minions")
	generate := f.String("gen-keys", "", "make a key pair with this `name`")
	generateIn := f.String("gen-keys-dir", ".", "`folder` for that pair")
	sign := f.Bool("gen-signature", false, "sign the master's public key, for master_use_pubkey_signature")
	var signing masterd.KeySigning
	f.IntVar(&signing.Bits, "keysize", 2048, "`bits` of a new key")
	f.StringVar(&signing.Private, "priv", "", "`file` of the signing key")
	f.StringVar(&signing.Public, "pub", "", "`file` of the public key to sign")
	f.StringVar(&signing.Dir, "signature-path", "", "`folder` for the signature")
	f.BoolVar(&signing.AutoCreate, "auto-create", false, "make a signing key if there is none")
	k.OptionFlag("user", "u", "user", "`user` to work as while no master is running")
	for _, name := range []string{"log-level", "log-file", "log-file-level"} {
		f.String(name, "", "has no effect: the master logs changes of keys")
	}
	k.addLoginFlagsAs("")
	k.AddOutputFlags()
	if status, done := k.Parse(args); done {
		return status
	}
	rotates, badRotate := strconv.ParseBool(*rotate)
	preserves, badPreserve := strconv.ParseBool(*preserve)
	k.change.KeepFleetKey, k.change.KeepData = !rotates, preserves
	action, match := k.chosen()
	switch {
	case badRotate != nil || badPreserve != nil:
		return k.UsageError("--rotate-aes-key and --preserve-minions take True or False")
	case signing.Bits < 2048 || signing.Bits > wire.MaxKeyBits:
		return k.UsageError("--keysize must be from 2048 to %d", wire.MaxKeyBits)
	case action == "list" && masterd.KeyFoldersNamed(match) == nil:
		return k.UsageError("'%s' is not a valid argument to '--list'", match)
	case f.Changed("site") && k.site == "":
		return k.UsageError("--site needs the name of a site: `natron status` lists them")
	case k.site != "" && (*generate != "" || *sign || !rotates || preserves):
		return k.UsageError("--site goes only with listing, printing, accepting, rejecting and deleting keys")
	case match == "":
		return k.UsageError("--%s needs an id or a glob", action)
	case f.NArg() > 0 && !f.Changed("finger-all"): // `salt-key -F master` is what Salt's manual says
		return k.UsageError("unexpected argument '%s': quote a glob, and join several ids with commas", f.Arg(0))
	}
	err := k.load()
	if err != nil {
		return k.Fail(err)
	}
	if k.quiet {
		k.Out, k.printer.Out = io.Discard, io.Discard
	}
	switch env := (masterd.KeyClient{Config: k.cfg}); {
	case *generate != "":
		_, err = env.GenerateKeys(*generateIn, *generate, signing.Bits)
	case *sign:
		var path string
		if path, err = env.GenerateSignature(signing); err == nil {
			k.note("wrote %s", path)
		}
	case k.site != "" || k.login.kind != "" || !k.mayUseKeyFolder():
		err = k.asUser(ctx, action, match, stdio.Out)
	default:
		err = k.withKeys(ctx, action, match, stdio.Out)
	}
	if err = errors.Join(err, k.printer.Close()); err != nil {
		return k.Fail(err)
	}
	return cli.ExitOK
}

func (k *keyCommand) chosen() (action, match string) {
	for _, a := range keyActions {
		if k.Flags.Changed(a.name) {
			match, _ = k.Flags.GetString(a.name)
			return a.name, match
		}
		if k.Flags.Changed(a.name+"-all") && a.name != "list" {
			return a.name, "*"
		}
	}
	return "list", "all"
}

func (k *keyCommand) withKeys(ctx context.Context, action, match string, terminal io.Writer) error {
	log := hclog.New(&hclog.LoggerOptions{Output: k.Err, Level: hclog.Warn, DisableTime: true})
	conn, closeAll, err := daemon.ConnectKeys(ctx, k.cfg, log, func() error { return cli.SwitchUser(&k.cfg.Common) })
	if err != nil {
		return err
	}
	defer closeAll()
	env := masterd.KeyClient{Config: k.cfg, Conn: conn, Caller: caller()}
	var result *value.Dict
	var keys subject.KeyList
	switch action {
	case "list":
		folders := masterd.KeyFoldersNamed(match)
		keys, err = subject.ListKeys.Call(ctx, conn, subject.KeyQuery{})
		result = masterd.KeyNames(masterd.KeysIn(keys, folders...), folders...)
	case "print":
		keys, err = env.Match(ctx, match, false)
		result = masterd.KeyTexts(keys, func(pem string) string { return pem })
	case "finger":
		result, err = env.Fingerprints(ctx, match, "")
	default:
		k.change.Action = subject.KeyAction(action)
		return k.changeKeys(ctx, env, match, terminal)
	}
	if err != nil {
		return err
	}
	if action == "list" || result.Len() == 0 {
		defer k.noteSites(ctx, conn)
	}
	return k.printer.Print(result, "key")
}

// noteSites says how many minions have their keys on masters below.
func (k *keyCommand) noteSites(ctx context.Context, conn *rpc.Conn) {
	sites, _ := subject.SiteTree.Call(ctx, conn, rpc.None{}) // with no master running, nothing is known of them
	minions := 0
	for _, site := range sites {
		minions += site.Minions
	}
	if len(sites) > 0 && !k.quiet {
		k.note("%s below, in %s with keys of their own: `natron status` lists the sites, and --site works on one", pytext.Count(minions, "more minion"), pytext.Count(len(sites), "site"))
	}
}

func (k *keyCommand) changeKeys(ctx context.Context, env masterd.KeyClient, match string, terminal io.Writer) error {
	action := k.change.Action
	k.include.Accepted, k.include.Rejected = k.include.Accepted || k.includeAll, k.include.Rejected || k.includeAll
	matched, err := env.Match(ctx, match, false)
	if err != nil {
		return err
	}
	if k.change.Keys = masterd.KeysIn(matched, k.include.Sources(action)...); len(k.change.Keys) == 0 {
		k.say("The key glob '%s' does not match any %s keys.", match, k.statesTried())
		k.noteSites(ctx, env.Conn)
		return nil
	}
	done := strings.TrimSuffix(string(action), "e") + "ed"
	if proceed, err := k.announce(done, masterd.KeyNames(k.change.Keys), terminal); !proceed {
		return err
	}
	changed, err := env.Change(ctx, k.change)
	if err != nil {
		return err
	}
	for _, folder := range subject.Folders() {
		for _, id := range masterd.SortedKeyIDs(k.change.Keys[folder]) {
			if _, ok := changed[folder][id]; ok {
				k.say("Key for minion %s %s.", id, done)
			} else {
				err = errors.Join(err, fmt.Errorf("the key of %s in %s was not %s: "+
					"it changed meanwhile, or that id has several keys; see `salt-key -L`", id, folder, done))
			}
		}
	}
	return err
}

// announce shows the keys that are about to change, and asks whether to go on.
func (k *keyCommand) announce(done string, names *value.Dict, terminal io.Writer) (proceed bool, err error) {
	if !k.yes {
		k.Out, k.printer.Out = terminal, terminal
	}
	k.say("The following keys are going to be %s:", done)
	if err := k.printer.Print(names, "key"); err != nil || k.yes {
		return err == nil, err
	}
	return k.confirm(k.change.Action != subject.DeleteKey)
}

func (k *keyCommand) statesTried() string {
	states := []string{"unaccepted"}
	for _, folder := range k.include.Sources(k.change.Action)[1:] {
		if k.change.Action != subject.DeleteKey {
			states = append(states, map[subject.Folder]string{subject.FolderAccepted: "accepted", subject.FolderRejected: "rejected", subject.FolderDenied: "denied"}[folder])
		}
	}
	if last := len(states) - 1; last > 0 {
		return strings.Join(states[:last], ", ") + " or " + states[last]
	}
	return states[0]
}

func (k *keyCommand) confirm(byDefault bool) (bool, error) {
	fmt.Fprint(k.Out, map[bool]string{true: "Proceed? [n/Y] ", false: "Proceed? [N/y] "}[byDefault])
	answer, err := bufio.NewReader(k.In).ReadString('\n')
	if err != nil && answer == "" {
		return false, errors.New("there is no answer on standard input, so nothing was changed: add -y")
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return strings.HasPrefix(answer, "y") || answer == "" && byDefault, nil
}
