package modules

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/gitrepo"
)

// shellWords is a list of words, or a text that splits as in a shell.
type shellWords []string

func (w *shellWords) UnmarshalValue(v any) (err error) {
	if line, ok := v.(string); ok {
		*w, err = command.Split(line)
		return err
	}
	return function.Convert(v, (*[]string)(w))
}

type gitArgs struct {
	Dir string `arg:"cwd,required" doc:"The repository."`
	gitOptions
}

type gitOptions struct {
	Options       shellWords `arg:"opts,keyword" doc:"Further options of the git command."`
	IgnoreRetcode bool       `arg:"ignore_retcode,keyword" doc:"Has no effect."`
	gitrepo.Access
}

func (a gitArgs) where() (string, gitOptions) { return a.Dir, a.gitOptions }

type gitRevArgs struct {
	gitArgs
	Rev string `arg:"rev,alias=name,alias=remote" doc:"The revision, name or remote that the command is about."`
}

type gitConfigArgs struct {
	Key    string `arg:"key,required"`
	Dir    string `arg:"cwd,keyword"`
	Global bool   `arg:"global,keyword"`
	gitOptions
}

func (a gitConfigArgs) where() (string, gitOptions) { return a.Dir, a.gitOptions }

func gitFunction[A interface{ where() (string, gitOptions) }](name, doc string, run func(context.Context, gitrepo.Repo, A) (any, error)) *env.Func {
	return function.Define(name, doc, func(ctx context.Context, e *Env, a A) (any, error) {
		dir, options := a.where()
		repo, done, err := options.Open(ctx, e, dir)
		if err != nil {
			return nil, err
		}
		defer done()
		return run(ctx, repo, a)
	}).Lacks("password", "output_encoding", "git_opts")
}

func gitFunctions() []*env.Func {
	// passing declares a function that runs one git command and returns what it prints.
	passing := func(name, defaultRev string, words ...string) *env.Func {
		return gitFunction(name, "Run git "+strings.Join(words, " ")+".", func(ctx context.Context, repo gitrepo.Repo, a gitRevArgs) (any, error) {
			args := slices.Concat(words, a.Options)
			if a.Rev == "" {
				a.Rev = defaultRev
			}
			if strings.HasPrefix(a.Rev, "-") && defaultRev != "" {
				return nil, function.Invalid("%q is not a revision; give options in opts", a.Rev)
			}
			extra, err := command.Split(a.Rev)
			if err != nil {
				return nil, err
			}
			return repo.Git(ctx, append(args, extra...)...)
		})
	}
	listing := func(name, doc, prefix string) *env.Func {
		return gitFunction(name, doc, func(ctx context.Context, repo gitrepo.Repo, a gitArgs) (any, error) { return repo.Names(ctx, prefix) })
	}
	return append(gitConfigFunctions(),
		passing("git.revision", "HEAD", "rev-parse").Lacks("short"),
		passing("git.rev_parse", "", "rev-parse"),
		passing("git.describe", "HEAD", "describe", "--always"),
		passing("git.current_branch", "HEAD", "rev-parse", "--abbrev-ref"),
		passing("git.checkout", "", "checkout").Lacks("force"),
		passing("git.reset", "", "reset"),
		passing("git.fetch", "", "fetch").Lacks("force", "refspecs"),
		passing("git.pull", "", "pull"),
		passing("git.push", "", "push").Lacks("ref"),
		passing("git.merge", "", "merge"),
		passing("git.branch", "", "branch"),
		passing("git.tag", "", "tag").Lacks("ref", "message"),
		passing("git.diff", "", "diff").Lacks("item1", "item2", "no_index", "cached", "paths"),
		passing("git.stash", "", "stash").Lacks("action"),
		passing("git.submodule", "", "submodule").Lacks("command", "init"),
		listing("git.list_branches", "List the local branches.", "refs/heads/").Lacks("remote"),
		listing("git.list_tags", "List the tags.", "refs/tags/"),
		gitFunction("git.is_worktree", "Tell whether a folder is the top of a working tree.", func(_ context.Context, repo gitrepo.Repo, _ gitArgs) (any, error) {
			return repo.IsCheckout(), nil
		}),
		gitFunction("git.status", "Return the changed paths by kind of change.", gitStatus),
		gitFunction("git.remotes", "Return the remotes and their URLs.", func(ctx context.Context, repo gitrepo.Repo, _ gitArgs) (any, error) {
			out, err := repo.Git(ctx, "remote", "--verbose")
			remotes := value.NewDict()
			for line := range strings.Lines(out) {
				if fields := strings.Fields(line); len(fields) >= 3 {
					value.MergeInto(remotes, value.NewDict(fields[0], value.NewDict(strings.Trim(fields[2], "()"), gitrepo.Redact(fields[1]))), value.Recurse, false)
				}
			}
			return remotes, err
		}),
		gitFunction("git.clone", "Clone a repository into cwd, or into name below it.", func(ctx context.Context, repo gitrepo.Repo, a struct {
			gitArgs
			URL  string `arg:"url,required"`
			Name string `arg:"name"`
		}) (any, error) {
			repo.Dir = filepath.Join(repo.Dir, a.Name)
			return true, repo.Clone(ctx, a.URL, a.Options...)
		}),
		function.Define("git.remote_refs", "Return the refs of a remote repository.", func(ctx context.Context, e *Env, a struct {
			URL string `arg:"url,required"`
			gitOptions
		}) (*value.Dict, error) {
			repo, done, err := a.Open(ctx, e, "")
			if err != nil {
				return nil, err
			}
			defer done()
			refs, err := repo.RemoteRefs(ctx, a.URL, a.Options...)
			all := value.NewDict()
			for _, ref := range refs {
				all.Set(ref.Name, ref.Commit)
			}
			return all, err
		}).Lacks("heads", "tags", "filter"),
		function.Define("git.version", "Return git's version.", func(ctx context.Context, e *Env, a struct {
			AsList bool `arg:"versioninfo"`
		}) (any, error) {
			out, err := e.Output(ctx, "git", "--version")
			version := strings.TrimPrefix(out, "git version ")
			if !a.AsList {
				return version, err
			}
			var numbers []int
			for part := range strings.SplitSeq(version, ".") {
				if n, err := strconv.Atoi(part); err == nil {
					numbers = append(numbers, n)
				}
			}
			return numbers, err
		}),
	)
}

func gitStatus(ctx context.Context, repo gitrepo.Repo, _ gitArgs) (any, error) {
	out, err := repo.Git(ctx, "status", "-z", "--porcelain", "--no-renames")
	byKind := map[string][]string{}
	for entry := range strings.SplitSeq(out, "\x00") {
		if code, path, ok := strings.Cut(strings.TrimLeft(entry, " "), " "); ok {
			if name, known := map[string]string{"M": "modified", "D": "deleted", "A": "new", "??": "untracked"}[code]; known {
				code = name
			}
			byKind[code] = append(byKind[code], strings.TrimLeft(path, " "))
		}
	}
	return byKind, err
}

func gitConfigFunctions() []*env.Func {
	open := func(repo gitrepo.Repo, a gitConfigArgs) (gitrepo.Config, error) {
		if !a.Global && a.Dir == "" {
			return gitrepo.Config{}, errors.New("'cwd' argument required unless global=True")
		}
		return gitrepo.Config{Repo: repo, Global: a.Global}, nil
	}
	return []*env.Func{
		gitFunction("git.config_get", "Return a key's last value, or all.", func(ctx context.Context, repo gitrepo.Repo, a struct {
			gitConfigArgs
			All bool `arg:"all,keyword"`
		}) (any, error) {
			config, err := open(repo, a.gitConfigArgs)
			if err != nil {
				return nil, err
			}
			switch values, err := config.Get(ctx, a.Key); {
			case values == nil:
				return nil, err
			case a.All:
				return values, err
			default:
				return values[len(values)-1], err
			}
		}),
		gitFunction("git.config_set", "Set a key, and return its values.", func(ctx context.Context, repo gitrepo.Repo, a struct {
			gitConfigArgs
			Value  []string `arg:"value"`
			Values []string `arg:"multivar,keyword,comma"`
		}) (any, error) {
			config, err := open(repo, a.gitConfigArgs)
			if err != nil {
				return nil, err
			}
			values := slices.Concat(a.Value, a.Values)
			return values, config.Set(ctx, a.Key, values)
		}).Lacks("add"),
		gitFunction("git.config_unset", "Remove the values of a key that match.", func(ctx context.Context, repo gitrepo.Repo, a struct {
			gitConfigArgs
			Values string `arg:"value_regex"`
		}) (any, error) {
			config, err := open(repo, a.gitConfigArgs)
			if err != nil {
				return nil, err
			}
			return true, config.Unset(ctx, a.Key, a.Values)
		}),
	}
}
