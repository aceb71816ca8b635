package api

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func welcome(x *exchange) error {
	return x.reply(http.StatusOK, value.NewDict("return", "Welcome", "clients", value.StringList(clientNames)))
}

// named returns what the path names, which CherryPy also takes from the query.
func (x *exchange) named(parameter string) string {
	return cmp.Or(x.suffix, x.r.URL.Query().Get(parameter))
}

// one runs a single command, given as alternating keys and values.
func (x *exchange) one(command ...any) (any, error) {
	results, err := x.execute(value.NewDict(command...))
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

func listMinions(x *exchange) error {
	result, err := x.one("client", "local", "tgt", cmp.Or(x.named("mid"), "*"), "fun", "grains.items")
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, returning(result))
}

func startJobs(x *exchange) error {
	commands, err := x.commands()
	if err != nil {
		return err
	}
	for _, command := range commands {
		command.Set("client", "local_async")
	}
	results, err := x.execute(commands...)
	if err != nil {
		return err
	}
	reply := returning(results...)
	links := value.NewList()
	for _, result := range results {
		if started, _ := result.(*value.Dict); started.Has("jid") {
			links.Append(value.NewDict("href", "/jobs/"+started.Text("jid")))
		}
	}
	reply.Set("_links", value.NewDict("jobs", links))
	return x.reply(http.StatusAccepted, reply)
}

func listJobs(x *exchange) error {
	jid := x.named("jid")
	command := []any{"client", "runner", "fun", "jobs.list_jobs"}
	if jid != "" {
		command = []any{"client", "runner", "fun", "jobs.list_job", "jid", jid}
	}
	x.pages = x.format == asJSON
	result, err := x.one(command...)
	info, ok := result.(*value.Dict)
	switch {
	case err != nil:
		return err
	case !ok && x.paged == nil:
		return errors.New(value.Str(result))
	case jid == "":
		return x.reply(http.StatusOK, returning(result))
	}
	return x.reply(http.StatusOK, value.NewDict("info", value.NewList(info), "return", value.NewList(x.returnsOf(info))))
}

// returnsOf returns what each minion has returned, given the result of jobs.list_job.
func (x *exchange) returnsOf(info *value.Dict) any {
	if x.paged != nil {
		return x.paged.hold("return")
	}
	returns := value.NewDict()
	stored := info.Dict("Result")
	for id := range stored.All() {
		returns.Set(id, stored.Dict(id).Get("return"))
	}
	return returns
}

// wheel runs a wheel command, and returns its function's result.
func (x *exchange) wheel(command *value.Dict) (*value.Dict, error) {
	command.Set("client", "wheel")
	results, err := x.execute(command)
	if err != nil {
		return nil, err
	}
	reply, _ := results[0].(*value.Dict)
	event := reply.Dict("data")
	if event.Dict("return") == nil {
		return nil, invalid("%s", value.Str(event.Get("return")))
	}
	return event.Dict("return"), nil
}

func listKeys(x *exchange) error {
	command := value.NewDict("fun", "key.list_all")
	if id := x.named("mid"); id != "" {
		command = value.NewDict("fun", "key.finger", "match", id)
	}
	keys, err := x.wheel(command)
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, value.NewDict("return", keys))
}

func generateKey(x *exchange) error {
	commands, err := x.commands()
	if err != nil {
		return err
	}
	if len(commands) != 1 {
		return invalid("ask for one key at a time")
	}
	f := fields{command: commands[0]}
	id := cmp.Or(f.text("mid"), f.text("id_"))
	force := f.flag("force", false)
	bits := int(f.number("keysize", 2048))
	if !wire.ValidID(id) {
		f.wrong("mid must be a minion's id")
	}
	if f.err != nil {
		return f.err
	}
	f.command.Update(value.NewDict("fun", "key.gen_accept", "id_", id, "force", force, "keysize", bits))
	pair, err := x.wheel(f.command)
	if err != nil {
		return err
	}
	if pair.Len() == 0 {
		return fault(http.StatusConflict, "%s has a key already: add force=true to replace it", id)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, file := range []struct {
		name, text string
		mode       int64
	}{{"minion.pub", pair.Text("pub"), 0o644}, {"minion.pem", pair.Text("priv"), 0o600}} {
		if err = w.WriteHeader(&tar.Header{Name: file.name, Mode: file.mode, Size: int64(len(file.text)),
			ModTime: time.Now()}); err == nil {
			_, err = w.Write([]byte(file.text))
		}
		if err != nil {
			return err
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	x.w.Header().Set("Content-Disposition",
		mime.FormatMediaType("attachment", map[string]string{"filename": "saltkeys-" + id + ".tar"}))
	x.send(http.StatusOK, "application/x-tar", archive.Bytes())
	return nil
}

const maxHookTag = 1000

func fireHook(x *exchange) error {
	tag := strings.TrimSuffix("salt/netapi/hook/"+x.suffix, "/")
	if len(tag) > maxHookTag || strings.ToValidUTF8(tag, "") != tag ||
		strings.ContainsFunc(tag, func(r rune) bool { return r < ' ' }) {
		return invalid("a webhook's path must be text of at most %d bytes, with no control characters", maxHookTag)
	}
	post := x.body
	if !value.Truth(post) {
		post = value.NewDict()
	}
	caller := x.admission.Caller
	caller.From = x.from
	event := subject.NewEvent(tag, value.NewDict("body", x.raw, "post", post, "headers", x.hookHeaders()))
	refusal, err := ask(x.life, x.Server, subject.FireHook, subject.Hook{Caller: caller, Event: event})
	if err = cmp.Or(err, denial(refusal, subject.RefusedText)); err != nil {
		return err
	}
	return x.reply(http.StatusOK, value.NewDict("success", true))
}

// hookHeaders returns the headers as CherryPy names them, less the caller's token. Others
// stay, since reactors check the signatures and shared secrets that senders put there.
func (x *exchange) hookHeaders() *value.Dict {
	headers := value.NewDict("Remote-Addr", x.from, "Host", x.r.Host)
	for name, texts := range x.r.Header {
		text := strings.ToValidUTF8(strings.Join(texts, ", "), "\ufffd")
		// An open webhook may use the token's header for a secret of its own.
		isToken := name == tokenHeader && (!x.rest.WebhookDisableAuth ||
			len(text) == 64 && strings.Trim(text, "0123456789abcdef") == "")
		if name != "Cookie" && name != "Remote-Addr" && !isToken {
			headers.Set(name, text)
		}
	}
	return headers
}
