package events

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/nats-io/nkeys"
)

func validName(name string) bool {
	odd := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_'
	}
	return name != "" && len(name) <= 64 && name[0] != '-' && !strings.ContainsFunc(name, odd)
}

type readers struct {
	Deps
	conn *rpc.Conn
}

func serveReaders(deps Deps, conn *rpc.Conn) error {
	r := readers{deps, conn}
	return errors.Join(
		subject.AddReader.Serve(conn, 1, r.add),
		subject.RemoveReader.Serve(conn, 1, r.remove),
		subject.ListReaders.Serve(conn, 4, r.list),
		subject.ReaderConnections.Serve(conn, 4, func(context.Context, rpc.None) (map[string]int, error) {
			return deps.Gate.ReaderConnections(), nil
		}),
	)
}

// maxScopes bounds the different scopes, since each has a stream of its own on every master.
const maxScopes = 32

func (r readers) add(ctx context.Context, reader subject.Reader) (subject.ReaderAccess, error) {
	access, err := r.Gate.ReaderAccess()
	if err == nil {
		err = r.check(ctx, reader)
	}
	if err != nil {
		return access, err
	}
	reader.Added = time.Now()
	return access, r.change(ctx, "add", reader.Name, r.Readers.Record(reader.Name, reader))
}

func (r readers) check(ctx context.Context, reader subject.Reader) error {
	other, taken := r.Readers.Get(reader.Name)
	scopes := cluster.Scopes(r.Readers)
	isOwn := func(scope subject.Scope) bool { return scope.ID() == reader.Scope.ID() }
	switch {
	case !validName(reader.Name):
		return fmt.Errorf("%.80q cannot name a %s: use up to 64 letters, digits, - and _", reader.Name, kindOf(reader))
	case taken:
		return fmt.Errorf("there is a %s %s already: remove it first to give it a new key", kindOf(other), reader.Name)
	case !nkeys.IsValidPublicUserKey(reader.Key):
		return errors.New("the key is no public nkey of a user")
	case reader.Part == "" && len(scopes) >= maxScopes && !slices.ContainsFunc(scopes, isOwn):
		return fmt.Errorf("the readers have %d different scopes, which is the limit: "+
			"give this one the --results and --tags of another", maxScopes)
	}
	if err := reader.Scope.Check(); err != nil {
		return fmt.Errorf("--tags: %w", err)
	}
	if reader.Grants.Truth() {
		if _, err := subject.CheckGrants.Call(ctx, r.conn, reader.Grants); err != nil {
			return fmt.Errorf("--grant: %w", err)
		}
	}
	return nil
}

// kindOf returns the command that manages a credential.
func kindOf(reader subject.Reader) string {
	if reader.Part != "" {
		return "part"
	}
	return "reader"
}

// remove drops a credential with its durable positions.
func (r readers) remove(ctx context.Context, asked subject.Reader) (rpc.None, error) {
	reader, known := r.Readers.Get(asked.Name)
	if kind := kindOf(asked); !known || kindOf(reader) != kind {
		return rpc.None{}, fmt.Errorf("there is no %s %.80q: `natron %s list` shows them", kind, asked.Name, kind)
	}
	records := []store.Record{r.Readers.Deletion(reader.Name)}
	for row, follower := range r.Followers.All() {
		if follower.Owner == reader.Owner() {
			records = append(records, r.Followers.Deletion(row))
		}
	}
	return rpc.None{}, r.change(ctx, "remove", reader.Name, records...)
}

func (r readers) change(ctx context.Context, act, name string, records ...store.Record) error {
	if err := r.State.Append(ctx, records...); err != nil {
		return err
	}
	r.State.AwaitCopy(ctx)
	r.AwaitView(ctx)
	r.Events.Note(subject.NewEvent("natron/reader", map[string]string{"act": act, "name": name}))
	return nil
}

func (r readers) list(ctx context.Context, _ rpc.None) (states []subject.ReaderState, _ error) {
	counts := r.Gate.ReaderConnections()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, peer := range r.Members.Peers() {
		// A master that is silent serves no reader either.
		theirs, _ := subject.ReaderConnections.CallNode(ctx, r.conn, peer.Boot, rpc.None{})
		for name, n := range theirs {
			counts[name] += n
		}
	}
	for name, reader := range r.Readers.All() {
		states = append(states, subject.ReaderState{Reader: reader, Connections: counts[name]})
	}
	slices.SortFunc(states, func(a, b subject.ReaderState) int { return strings.Compare(a.Name, b.Name) })
	return states, nil
}
