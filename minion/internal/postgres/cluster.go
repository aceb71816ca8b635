package postgres

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// flags collects a command line.
type flags []string

// add adds --name=text, unless the text is empty.
func (f *flags) add(name, text string) {
	if text != "" {
		*f = append(*f, "--"+name+"="+text)
	}
}

// ClusterName names one of Debian's clusters.
type ClusterName struct {
	Version string `arg:"version,required"`
	Name    string `arg:"name" default:"main"`
}

func (c ClusterName) String() string { return c.Version + "/" + c.Name }

func (c ClusterName) run(ctx context.Context, e *env.Env, before flags, after ...string) error {
	if strings.HasPrefix(c.Version, "-") || strings.HasPrefix(c.Name, "-") {
		return function.Invalid("'%s' is not the version and the name of a cluster", c)
	}
	_, err := e.Output(ctx, append(append(before, c.Version, c.Name), after...)...)
	return err
}

// Remove deletes the cluster with its data.
func (c ClusterName) Remove(ctx context.Context, e *env.Env, stop bool) error {
	args := flags{"pg_dropcluster"}
	if stop {
		args = append(args, "--stop")
	}
	return c.run(ctx, e, args)
}

// Cluster is a cluster to create.
type Cluster struct {
	ClusterName
	Port        string `arg:"port"`
	Locale      string `arg:"locale"`
	Encoding    string `arg:"encoding"`
	DataDir     string `arg:"datadir"`
	GroupAccess bool   `arg:"allow_group_access"`
	Checksums   bool   `arg:"data_checksums"`
	WALSegment  string `arg:"wal_segsize"`
}

// Create creates the cluster.
func (c Cluster) Create(ctx context.Context, e *env.Env) error {
	args, initdb := flags{"pg_createcluster"}, flags{"--"}
	args.add("port", c.Port)
	args.add("locale", c.Locale)
	args.add("encoding", c.Encoding)
	args.add("datadir", c.DataDir)
	initdb.add("wal-segsize", c.WALSegment)
	if c.GroupAccess {
		initdb = append(initdb, "--allow-group-access")
	}
	if c.Checksums {
		initdb = append(initdb, "--data-checksums")
	}
	return c.run(ctx, e, args, initdb...)
}

// Find returns the cluster as postgres.cluster_list does, or nil. Without details it returns
// an empty dict, and spares the slow start of pg_lsclusters.
func (c ClusterName) Find(ctx context.Context, e *env.Env, withDetails bool) (*value.Dict, error) {
	if !fsedit.Present(filepath.Join("/etc/postgresql", c.Version, c.Name, "postgresql.conf")) {
		return nil, nil
	} else if !withDetails {
		return value.NewDict(), nil
	}
	all, err := clusters(ctx, e)
	return all.Dict(c.String()), err
}

func clusters(ctx context.Context, e *env.Env) (*value.Dict, error) {
	text, err := e.Output(ctx, "pg_lsclusters", "--no-header")
	all := value.NewDict()
	for line := range strings.Lines(text) {
		if f := strings.Fields(line); len(f) >= 7 {
			port, _ := strconv.Atoi(f[2])
			all.Set(f[0]+"/"+f[1],
				value.NewDict("port", port, "status", f[3], "user", f[4], "datadir", f[5], "log", f[6]))
		}
	}
	return all, err
}

// DataDir is a data folder to initialize.
type DataDir struct {
	Path      string `arg:"name,required"`
	Auth      string `arg:"auth" default:"password"`
	User      string `arg:"user" doc:"The superuser to create; by default runas."`
	Password  string `arg:"password"`
	Encoding  string `arg:"encoding" default:"UTF8"`
	Locale    string `arg:"locale"`
	WALDir    string `arg:"waldir"`
	Checksums bool   `arg:"checksums"`
	RunAs     string `arg:"runas" default:"postgres"`
}

// Exists reports whether the folder has been initialized.
func (d DataDir) Exists() bool { return fsedit.IsFile(filepath.Join(d.Path, "PG_VERSION")) }

// Init runs initdb, from postgres.bins_dir if it is there.
func (d DataDir) Init(ctx context.Context, e *env.Env) error {
	args := flags{cmp.Or(e.Runner.Which(filepath.Join(option(ctx, e, "bins_dir"), "initdb")), "initdb")}
	args.add("pgdata", d.Path)
	args.add("username", cmp.Or(d.User, d.RunAs))
	args.add("auth", d.Auth)
	args.add("encoding", d.Encoding)
	args.add("locale", d.Locale)
	args.add("waldir", d.WALDir)
	if d.Checksums {
		args = append(args, "--data-checksums")
	}
	if d.Password != "" {
		file, err := os.CreateTemp("", "natron-initdb") // only its owner may read it
		if err != nil {
			return err
		}
		defer os.Remove(file.Name())
		defer file.Close()
		owner, _ := account.UserNamed(d.RunAs) // Run reports an unknown one
		_, err = file.WriteString(d.Password)
		if err = cmp.Or(err, file.Chown(owner.UID, -1)); err != nil {
			return err
		}
		args.add("pwfile", file.Name())
	}
	result, err := e.Run(ctx, command.Spec{Args: args, User: d.RunAs, CleanEnv: true, KeepLocale: true})
	return cmp.Or(err, result.Err("initdb"))
}

func clusterFunctions() []*env.Func {
	return []*env.Func{
		function.Define("postgres.datadir_exists", "Tell whether a data folder has been initialized.",
			func(_ context.Context, _ *env.Env, a nameArgs) (bool, error) {
				return DataDir{Path: a.Name}.Exists(), nil
			}),
		function.Define("postgres.datadir_init", "Initialize a data folder; return False if it has been.",
			func(ctx context.Context, e *env.Env, d DataDir) (bool, error) {
				if d.Exists() {
					return false, nil
				}
				return true, d.Init(ctx, e)
			}),
		function.Define("postgres.cluster_create", "Create a cluster, on the Debian family.",
			func(ctx context.Context, e *env.Env, c Cluster) (bool, error) { return true, c.Create(ctx, e) }),
		function.Define("postgres.cluster_exists", "Tell whether there is such a cluster.",
			func(ctx context.Context, e *env.Env, c ClusterName) (bool, error) {
				found, err := c.Find(ctx, e, false)
				return found != nil, err
			}),
		function.Define("postgres.cluster_remove", "Delete a cluster with its data.",
			func(ctx context.Context, e *env.Env, a struct {
				ClusterName
				Stop bool `arg:"stop"`
			}) (bool, error) {
				return true, a.Remove(ctx, e, a.Stop)
			}),
		function.Define("postgres.cluster_list", "Return the clusters.", func(ctx context.Context, e *env.Env, a struct {
			Verbose bool `arg:"verbose"`
		}) (any, error) {
			all, err := clusters(ctx, e)
			if a.Verbose {
				return all, err
			}
			return all.Keys(), err
		}),
	}
}
