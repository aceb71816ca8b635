package files

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/python/value"
)

// Requester sends one of Salt's commands to a master.
type Requester interface {
	Request(ctx context.Context, cmd string, load *value.Dict) (any, error)
}

// Remote is the Source of a minion with a master. It serves one job, and asks
// for each listing and hash once, so that a template used two hundred times
// costs one request.
type Remote struct {
	master  Requester
	answers sync.Map // question to any
}

type question struct{ cmd, saltenv, field, text string }

// NewRemote returns a Source for one job.
func NewRemote(master Requester) *Remote { return &Remote{master: master} }

func (r *Remote) ask(ctx context.Context, q question) (any, error) {
	if answer, ok := r.answers.Load(q); ok {
		return answer, nil
	}
	load := value.NewDict()
	if q.field != "" {
		load = value.NewDict("saltenv", q.saltenv, q.field, q.text)
	}
	answer, err := r.master.Request(ctx, q.cmd, load)
	if err == nil {
		r.answers.Store(q, answer)
	}
	return answer, err
}

// Forget drops the remembered answers.
func (r *Remote) Forget() { r.answers.Clear() }

func (r *Remote) texts(ctx context.Context, q question) ([]string, error) {
	answer, err := r.ask(ctx, q)
	if err != nil {
		return nil, err
	}
	// A failure must not read as an empty tree, or file.recurse would clean everything out.
	items, ok := value.Items(answer)
	if !ok {
		return nil, fmt.Errorf("the master failed to answer %s; see its log", q.cmd)
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i], _ = value.Text(item)
	}
	return texts, nil
}

// literal keeps a master from reading part of a file's name as a query.
func literal(path string) string {
	if strings.Contains(path, "?") || strings.HasPrefix(path, "|") {
		return "|" + path
	}
	return path
}

// Envs implements Source.
func (r *Remote) Envs(ctx context.Context) ([]string, error) {
	return r.texts(ctx, question{cmd: "_file_envs"})
}

// List implements Source.
func (r *Remote) List(ctx context.Context, what Listing, saltenv, prefix string) ([]string, error) {
	paths, err := r.texts(ctx, question{string(what), saltenv, "prefix", prefix})
	// Salt drops a final slash from the prefix.
	return slices.DeleteFunc(paths, func(path string) bool { return !strings.HasPrefix(path, prefix) }), err
}

// Symlinks implements Source.
func (r *Remote) Symlinks(ctx context.Context, saltenv, prefix string) (map[string]string, error) {
	answer, err := r.ask(ctx, question{"_symlink_list", saltenv, "prefix", prefix})
	d, _ := answer.(*value.Dict)
	links := map[string]string{}
	for link, target := range d.All() {
		if strings.HasPrefix(value.Str(link), prefix) {
			links[value.Str(link)] = value.Str(target)
		}
	}
	return links, err
}

// Hash implements Source.
func (r *Remote) Hash(ctx context.Context, saltenv, path string) (Hash, error) {
	answer, err := r.ask(ctx, question{"_file_hash", saltenv, "path", literal(path)})
	d, _ := answer.(*value.Dict)
	if err == nil && d.Text("hsum") == "" {
		err = missing("salt://" + path)
	}
	return Hash{d.Text("hsum"), d.Text("hash_type")}, err
}

// Mode implements Source.
func (r *Remote) Mode(ctx context.Context, saltenv, path string) (int, error) {
	answer, err := r.ask(ctx, question{"_file_find", saltenv, "path", literal(path)})
	if err != nil {
		return 0, err
	}
	first, _ := value.Traverse(answer, "stat:0", "")
	mode, ok := first.(int)
	if !ok {
		return 0, missing("salt://" + path)
	}
	return mode, nil
}

// Copy implements Source.
func (r *Remote) Copy(ctx context.Context, w io.Writer, saltenv, path string) error {
	for offset := 0; ; {
		answer, err := r.master.Request(ctx, "_serve_file", value.NewDict("path", literal(path), "saltenv", saltenv, "loc", offset))
		if err != nil {
			return err
		}
		d, _ := answer.(*value.Dict)
		chunk := d.Text("data")
		if chunk == "" {
			return nil
		}
		if _, err := io.WriteString(w, chunk); err != nil {
			return err
		}
		offset += len(chunk)
	}
}
