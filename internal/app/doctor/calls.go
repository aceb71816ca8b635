package doctor

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// names is a set of globs.
type names struct {
	globs []string
	known sync.Map
}

func newNames(globs string) *names { return &names{globs: strings.Fields(globs)} }

func (n *names) has(name string) bool {
	found, ok := n.known.Load(name)
	if !ok {
		found = slices.ContainsFunc(n.globs, func(pattern string) bool { return fnmatch.Match(pattern, name) })
		n.known.Store(name, found)
	}
	return found.(bool)
}

// What a template may call. A function that is in neither list is taken to change something.
var (
	// portable functions compute from their arguments, grains, pillar and the served files.
	portable = newNames(`config.get config.items config.merge config.option cp.envs cp.list_* cp.stat_file defaults.*
		file.apply_template_on_contents file.basename file.dirname file.join file.normpath file.pardir
		grains.equals grains.filter_by grains.get grains.has_value grains.item grains.items grains.ls
		hashutil.base64_b64* hashutil.base64_*string hashutil.*digest hashutil.hmac_* log.* match.* mine.get
		network.calc_net network.convert_cidr network.ip_in_subnet network.is_* network.reverse_ip
		pillar.file_exists pillar.filter_by pillar.get pillar.item pillar.items pillar.keys pillar.ls pillar.obfuscate pillar.raw
		random.* shadow.gen_password slsutil.* sys.* test.arg* test.assertion test.echo test.exception test.false test.ping test.true test.version`)
	// readers look at the host that they run on.
	readers = newNames(`cmd.has_exec cmd.which* dig.A* disk.blkid disk.dump disk.fstype disk.*usage disk.percent
		dnsutil.A* environ.get environ.has_value environ.item* file.*_exists file.*_to_* file.access file.check_hash
		file.contains* file.get_* file.is_* file.lstat file.path_exists_glob file.read* file.search file.stats group.getent group.info
		hashutil.base64_encodefile hashutil.digest_file hosts.get_* hosts.has_pair hosts.list_hosts key.finger* minion.list
		network.active_tcp network.arp network.connect network.default_route network.dig network.fqdns network.get_* network.hw*
		network.i* network.netstat network.ping network.routes network.subnets* network.traceroute pkg.version pkg.version_cmp sdb.get ssh.host_keys
		status.* timezone.get_* user.getent user.info user.list_* user.primary_group`)
	// fetchers are portable for salt:// files.
	fetchers = newNames(`cp.get_file_str cp.hash_file`)
	// hostFilters are Jinja's filters that look at the host or its network.
	hostFilters = newNames(`dns_check file_hashsum get_uid http_query is_bin_file is_empty is_text_file list_files which`)

	// storedRunners answer from keys, files and Salt's cache, as they will after the switch.
	storedRunners = newNames(`cache.grains cache.mine cache.pillar fileserver.*_list fileserver.envs mine.get sdb.get test.arg key.list* key.finger`)
	// presenceRunners list the minions that are connected.
	presenceRunners = newNames(`manage.alived manage.allowed manage.joined manage.present manage.up`)
)

func firstArgument(args function.Args, keyword string) string {
	if len(args.Positional) > 0 {
		return value.Str(args.Positional[0])
	}
	return args.Keywords.Text(keyword)
}

func isPortable(name string, args function.Args) bool {
	return portable.has(name) || fetchers.has(name) && strings.HasPrefix(firstArgument(args, "path"), "salt://")
}

// withheldError stands for the answer of a call that was not made.
type withheldError struct{ call string }

func (e *withheldError) Error() string { return e.call + " was not run" }

// runners serves the runners that templates call, from a second rehearsal that holds the estate.
// It starts at the first call. Nothing in it changes, so each answer is worked out once.
type runners struct {
	*exam
	ctx     context.Context // has no interceptor
	ids     []string
	start   sync.Once
	master  *daemon.Rehearsal
	fault   error
	answers sync.Map
}

// call runs saltutil.runner or saltutil.wheel.
func (r *runners) call(name string, args function.Args) (function.Result, error) {
	answer, _ := r.answers.LoadOrStore(name+value.Repr(value.NewList(args.Wire()...)), sync.OnceValues(func() (any, error) {
		if err := r.open(); err != nil {
			return nil, err
		}
		return r.master.Functions.For(r.cfg.Opts.Clone(), nil, nil).Call(pillar.WithNesting(r.ctx, 1), name, args.Positional, args.Keywords)
	}))
	v, err := answer.(func() (any, error))()
	return function.Result{Value: v}, err // templates get a copy
}

func (r *runners) open() error {
	r.start.Do(func() {
		if r.master, r.fault = r.stage.rehearse(r.ctx, r.cfg, true); r.fault == nil {
			r.master.Pillar.Python.Answers["data.present"] = r.answer("data.present")
		}
	})
	return r.fault
}

// answer serves a question of Python's about the minions. Every accepted one is taken to be connected.
func (r *runners) answer(question string) func(context.Context, pyhost.Values) (any, error) {
	return func(ctx context.Context, args pyhost.Values) (any, error) {
		if question == "data.present" {
			present := value.NewDict()
			for _, id := range r.ids {
				present.Set(id, "")
			}
			return present, nil
		}
		if err := r.open(); err != nil {
			return nil, err
		}
		return r.master.Pillar.Python.Answers[question](ctx, args)
	}
}

func (r *runners) close() {
	if r.master != nil {
		r.master.Close()
	}
}
