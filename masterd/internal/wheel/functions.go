package wheel

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Table returns the wheel functions.
func Table() *function.Table[Env] {
	return function.NewTable([]*function.Func[Env]{
		function.Define("key.list_all", "List all keys by state, and the master's own under local.", listAll),
		function.Define("key.list", "List the keys in one state.", list),
		function.Define("key.glob_match", "List the keys that match.", globMatch).Alias("key.name_match"),
		function.Define("key.accept", "Accept the pending keys that match.", changer(subject.AcceptKey)).
			Alias("key.accept_dict"),
		function.Define("key.reject", "Reject the pending keys that match.", changer(subject.RejectKey)).
			Alias("key.reject_dict"),
		function.Define("key.delete", "Delete the keys that match.", changer(subject.DeleteKey)).
			Alias("key.delete_dict"),
		function.Define("key.print", "Return the public keys that match.", keyText).Alias("key.key_str"),
		function.Define("key.finger", "Return the fingerprints of the keys that match.", finger),
		function.Define("key.finger_master", "Return the fingerprint of the master's key.", fingerMaster),
		function.Define("key.master_key_str", "Return the master's public key.", masterKey),
		function.Define("key.gen", "Make a key pair, and store nothing.", generate),
		function.Define("key.gen_accept",
			"Make a key pair and accept its public key. For an id that has a key, return nothing.", generateAndAccept),
		function.Define("minions.connected", "List the minions that are connected to any master.", connected),
		function.Define(subject.SiteWheel, "Run a wheel function at a site below, if its syndic_allow has it.", atSite),
		function.Define("config.values", "Return the master's options.", configValues),
	})
}

func configValues(_ context.Context, e Env, _ function.None) (*value.Dict, error) {
	opts := e.Config.Opts.Clone()
	for _, secret := range []string{"key_pass", "signing_key_pass", "sharedsecret", "auth.ldap.bindpw"} {
		opts.Delete(secret)
	}
	// SaltGUI reads these, and takes anything but Salt's default for a setting.
	for name, unset := range value.NewDict(
		"syndic_master", "masterofmasters", "cluster_id", nil, "cluster_peers", value.NewList(),
		"reactor", value.NewList(), "state_compress_ids", false, "state_output_pct", false,
	).All() {
		if opts.Get(name) == nil {
			opts.Set(name, unset)
		}
	}
	return opts, nil
}

// Secret reports whether a function's result must stay out of the store.
func Secret(name string) bool {
	return strings.HasPrefix(name, "key.gen") || name == "config.values" ||
		name == subject.SiteWheel // the site has stored what may be stored
}

func atSite(ctx context.Context, e Env, a struct {
	Site     string      `arg:"site,required" doc:"The site."`
	Function string      `arg:"wheel,required" doc:"The wheel function."`
	Args     []any       `arg:"*args" doc:"Arguments."`
	Keywords *value.Dict `arg:"**kwargs" doc:"Keyword arguments."`
},
) (any, error) {
	result, err := jobclient.RunAtSite(ctx, e.Conn, e.Caller, subject.SiteCall{Site: a.Site, Function: a.Function, Wheel: true},
		wire.Marshal(function.Args{Positional: a.Args, Keywords: a.Keywords}.Wire()))
	function.SetRetcode(ctx, result.Retcode)
	return result.Value.Value(), err
}

type matchArgs struct {
	Match []string `arg:"match,required" doc:"Globs of ids."`
}

func (a matchArgs) globs() string { return strings.Join(a.Match, ",") }

func listAll(ctx context.Context, e Env, _ function.None) (*value.Dict, error) {
	keys, err := e.Match(ctx, "*", true)
	return Names(keys, append(subject.Folders(), local)...), err
}

func list(ctx context.Context, e Env, a struct {
	Match string `arg:"match,required" doc:"accepted, unaccepted, rejected, denied or all."`
},
) (*value.Dict, error) {
	folders := FoldersNamed(a.Match)
	if len(folders) > 1 {
		return listAll(ctx, e, function.None{})
	}
	keys, err := subject.ListKeys.Call(ctx, e.Conn, subject.KeyQuery{})
	return Names(Only(keys, folders...), folders...), err
}

func globMatch(ctx context.Context, e Env, a matchArgs) (*value.Dict, error) {
	keys, err := e.Match(ctx, a.globs(), false)
	return Names(keys), err
}

func keyText(ctx context.Context, e Env, a matchArgs) (*value.Dict, error) {
	keys, err := e.Match(ctx, a.globs(), false)
	return Texts(keys, func(pem string) string { return pem }), err
}

type changeArgs struct {
	Match       any    `arg:"match,required" doc:"Globs of ids, or lists of ids by folder, as key.list_all gives them."`
	Rejected    bool   `arg:"include_rejected,keyword" doc:"Also accept rejected keys."`
	Accepted    bool   `arg:"include_accepted,keyword" doc:"For key.reject: also accepted keys."`
	Denied      bool   `arg:"include_denied,keyword" doc:"Also take denied keys."`
	Fingerprint string `arg:"fingerprint,keyword" doc:"Change only a key with this fingerprint, and fail if there is none. Natron's own."`
}

// changer returns a function that changes keys, and answers with where those that matched are afterwards.
func changer(action subject.KeyAction) func(context.Context, Env, changeArgs) (*value.Dict, error) {
	return func(ctx context.Context, e Env, a changeArgs) (*value.Dict, error) {
		var globs matchArgs
		byFolder, exact := a.Match.(*value.Dict)
		keys, named := subject.KeyList{}, map[subject.MinionID]bool{}
		for folder, ids := range byFolder.All() {
			var names []string
			if err := function.Convert(ids, &names); err != nil {
				return nil, function.Invalid("match must hold a list of ids for %s", value.Repr(folder))
			}
			for _, id := range names {
				keys.Add(subject.Folder(value.Str(folder)), id, "")
				named[id] = true
			}
		}
		var err error
		if exact {
			globs.Match = []string{"*"}
		} else if err = function.Convert(a.Match, &globs.Match); err == nil {
			keys, err = e.Match(ctx, globs.globs(), false)
		}
		change := subject.KeyChange{
			Action: action, Keys: Only(keys, Include{a.Accepted, a.Rejected, a.Denied}.Sources(action)...),
		}
		if err == nil && a.Fingerprint != "" {
			err = e.changeShown(ctx, change, a.Fingerprint)
		} else if err == nil {
			_, err = e.Change(ctx, change)
		}
		if err != nil {
			return nil, err
		}
		after, err := e.Match(ctx, globs.globs(), false)
		for _, keys := range after {
			maps.DeleteFunc(keys, func(id subject.MinionID, _ string) bool { return exact && !named[id] })
		}
		return Names(after), err
	}
}

// changeShown changes those of the keys that have a fingerprint. The keys service skips one that is replaced meanwhile.
func (e Env) changeShown(ctx context.Context, change subject.KeyChange, fingerprint string) error {
	hash, err := wire.HashNamed(e.Config.HashType)
	if err != nil {
		return err
	}
	held, err := subject.ListKeys.Call(ctx, e.Conn, subject.KeyQuery{Globs: idsOf(change.Keys), PEM: true})
	if err != nil {
		return err
	}
	named := change.Keys
	change.Keys = subject.KeyList{}
	for folder, keys := range named {
		for id := range keys {
			if pem := held[folder][id]; pem != "" && wire.Fingerprint(pem, hash) == fingerprint {
				change.Keys.Add(folder, id, pem)
			}
		}
	}
	changed, err := e.Change(ctx, change)
	if err == nil && len(changed) == 0 {
		return function.Invalid("no key to %s has the fingerprint %.200s: list the keys again", change.Action, fingerprint)
	}
	return err
}

func idsOf(list subject.KeyList) (ids []subject.MinionID) {
	for _, keys := range list {
		ids = slices.AppendSeq(ids, maps.Keys(keys))
	}
	return ids
}

type hashArgs struct {
	HashType string `arg:"hash_type" doc:"By default the hash_type option."`
}

func finger(ctx context.Context, e Env, a struct {
	matchArgs
	hashArgs
},
) (*value.Dict, error) {
	return e.Fingerprints(ctx, a.globs(), a.HashType)
}

func fingerMaster(_ context.Context, e Env, a hashArgs) (*value.Dict, error) {
	hash, err := wire.HashNamed(cmp.Or(a.HashType, e.Config.HashType))
	if err != nil {
		return nil, err
	}
	key, err := wire.ReadPublicKey(e.Config.Keyring().PairStem() + ".pub")
	if err != nil {
		return nil, err
	}
	return value.NewDict(string(local), value.NewDict("master.pub", wire.Fingerprint(key.PEM, hash))), nil
}

func masterKey(_ context.Context, e Env, _ function.None) (*value.Dict, error) {
	path := e.Config.Keyring().PairStem() + ".pub"
	key, err := wire.ReadPublicKey(path)
	if err != nil {
		return nil, err
	}
	return value.NewDict(string(local), value.NewDict(filepath.Base(path), key.PEM+"\n")), nil
}

type generateArgs struct {
	ID      string `arg:"id_" doc:"The minion's id."`
	Keysize int    `arg:"keysize" default:"2048" doc:"Bits of the key."`
}

func generate(_ context.Context, _ Env, a generateArgs) (*value.Dict, error) {
	if a.Keysize > wire.MaxKeyBits {
		return nil, function.Invalid("keysize may be %d at most", wire.MaxKeyBits)
	}
	pair, err := wire.GenerateKey(max(a.Keysize, 2048))
	if err != nil {
		return nil, err
	}
	private, err := pair.PEM("")
	return value.NewDict("priv", string(private), "pub", pair.Public.PEM+"\n"), err
}

func generateAndAccept(ctx context.Context, e Env, a struct {
	generateArgs
	Force bool `arg:"force" doc:"Replace a key that is there."`
},
) (*value.Dict, error) {
	diagnosis, err := subject.Why.Call(ctx, e.Conn, a.ID)
	if err != nil || diagnosis.Key != subject.KeyAbsent && !diagnosis.Below && !a.Force {
		return value.NewDict(), err
	}
	pair, err := generate(ctx, e, a.generateArgs)
	if err == nil {
		_, err = e.Change(ctx, subject.KeyChange{
			Action: subject.EnterKey, Keys: subject.KeyList{subject.FolderAccepted: {a.ID: pair.Text("pub")}},
		})
	}
	return pair, err
}

func connected(ctx context.Context, e Env, _ function.None) ([]subject.MinionID, error) {
	present, err := subject.PresentEverywhere.Call(ctx, e.Conn, rpc.None{})
	return slices.Sorted(maps.Keys(present)), err
}
