package events

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/nats-io/nkeys"

	"github.com/natron-salt/natron/internal/bus"
)

func validReaderName(name string) bool {
	odd := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_'
	}
	return name != "" && len(name) <= 64 && name[0] != '-' && !strings.ContainsFunc(name, odd)
}

type readers struct {
	node *bus.Node
	conn *bus.Conn
}

func serveReaders(node *bus.Node, conn *bus.Conn) error {
	r := readers{node, conn}
	node.Readers() // from here on, a removal closes connections
	return errors.Join(
		bus.AddReader.Serve(conn, 1, r.add),
		bus.RemoveReader.Serve(conn, 1, r.remove),
		bus.ListReaders.Serve(conn, 4, r.list),
		bus.ReaderConnections.Serve(conn, 4, func(context.Context, bus.None) (map[string]int, error) { return node.ReaderConnections(), nil }),
	)
}

func (r readers) add(ctx context.Context, reader bus.Reader) (bus.ReaderAccess, error) {
	access, err := r.node.ReaderAccess()
	_, taken := r.node.Readers().Get(reader.Name)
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
	return access, r.change(ctx, "add", reader.Name, r.node.Readers().Record(reader.Name, reader))
}

func (r readers) remove(ctx context.Context, name string) (bus.None, error) {
	if _, known := r.node.Readers().Get(name); !known {
		return bus.None{}, fmt.Errorf("there is no reader %.80q: `natron reader list` shows them", name)
	}
	return bus.None{}, r.change(ctx, "remove", name, r.node.Readers().Deletion(name))
}

func (r readers) change(ctx context.Context, act, name string, record bus.Record) error {
	if err := r.node.State.Append(ctx, record); err != nil {
		return err
	}
	r.node.State.AwaitCopy(ctx)
	r.node.Note(bus.NewEvent("natron/reader", map[string]string{"act": act, "name": name}))
	return nil
}

func (r readers) list(ctx context.Context, _ bus.None) (states []bus.ReaderState, _ error) {
	counts := r.node.ReaderConnections()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, peer := range r.node.Peers() {
		theirs, _ := bus.ReaderConnections.CallNode(ctx, r.conn, peer.Boot, bus.None{}) // a master that is silent serves no reader either
		for name, n := range theirs {
			counts[name] += n
		}
	}
	for name, reader := range r.node.Readers().All() {
		states = append(states, bus.ReaderState{Reader: reader, Connections: counts[name]})
	}
	slices.SortFunc(states, func(a, b bus.ReaderState) int { return strings.Compare(a.Name, b.Name) })
	return states, nil
}
