package events

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/nats-io/nkeys"
)

func validReaderName(name string) bool {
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

func (r readers) add(ctx context.Context, reader subject.Reader) (subject.ReaderAccess, error) {
	access, err := r.Gate.ReaderAccess()
	_, taken := r.Readers.Get(reader.Name)
	switch {
	case err != nil:
		return access, err
	case !validReaderName(reader.Name):
		return access, fmt.Errorf("%.80q cannot name a reader: use up to 64 letters, digits, - and _", reader.Name)
	case taken:
		return access, fmt.Errorf("there is a reader %s already: remove it first to give it a new key", reader.Name)
	case !nkeys.IsValidPublicUserKey(reader.Key):
		return access, errors.New("the reader's key is no public nkey of a user")
	}
	reader.Added = time.Now()
	return access, r.change(ctx, "add", reader.Name, r.Readers.Record(reader.Name, reader))
}

func (r readers) remove(ctx context.Context, name string) (rpc.None, error) {
	if _, known := r.Readers.Get(name); !known {
		return rpc.None{}, fmt.Errorf("there is no reader %.80q: `natron reader list` shows them", name)
	}
	return rpc.None{}, r.change(ctx, "remove", name, r.Readers.Deletion(name))
}

func (r readers) change(ctx context.Context, act, name string, record store.Record) error {
	if err := r.State.Append(ctx, record); err != nil {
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
