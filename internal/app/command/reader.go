package command

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

func runReader(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron reader", "[options] add NAME | list | remove NAME", "Manage the credentials with which outside programs read events.", stdio)
	dir := s.Flags.String("dir", ".", "folder in which add writes NAME.nk and "+caFile)
	s.AddOutputFlags()
	if status, done := s.Parse(args); done {
		return status
	}
	verb, name := s.Flags.Arg(0), s.Flags.Arg(1)
	if words := map[string]int{"add": 2, "remove": 2, "list": 1}[verb]; words == 0 || words != s.Flags.NArg() {
		return s.UsageError("give add NAME, list or remove NAME")
	}
	return s.run(ctx, func(ctx context.Context) (status int, err error) {
		switch verb {
		case "add":
			err = s.addReader(ctx, name, *dir)
		case "list":
			err = s.listReaders(ctx)
		default:
			if _, err = subject.RemoveReader.Call(ctx, s.conn, name); err == nil {
				s.say("The reader %s is removed, and its connections are closed.", name)
			}
		}
		return cli.ExitOK, err
	})
}

const caFile = "natron-ca.pem"

// addReader makes the key here, so that no master ever holds its secret half.
func (s *session) addReader(ctx context.Context, name, dir string) error {
	pair, err := nkeys.CreateUser()
	if err != nil {
		return err
	}
	public, _ := pair.PublicKey() // a new pair has both halves
	seed, _ := pair.Seed()
	access, err := subject.AddReader.Call(ctx, s.conn, subject.Reader{Name: name, Key: public})
	if err != nil {
		return err
	}
	keyPath, caPath := filepath.Join(dir, name+".nk"), filepath.Join(dir, caFile)
	if err := errors.Join(os.MkdirAll(dir, 0o700), atomicfile.Write(caPath, []byte(access.CA), 0o644), writeSecret(keyPath, seed)); err != nil {
		_, kept := subject.RemoveReader.Call(ctx, s.conn, name)
		return errors.Join(fmt.Errorf("the reader is not added, since its files cannot be written; choose another --dir: %w", err), kept)
	}
	host, port, _ := net.SplitHostPort(access.Listen)
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		host, _ = os.Hostname()
	}
	url := "tls://" + net.JoinHostPort(host, port)
	s.note("a reader sees every job and return, and those can hold passwords and pillar: guard %s as you do the master", keyPath)
	s.note("try: nats -s %s --tlsca %s --nkey %s sub 'ev.>'", url, caPath, keyPath)
	if !access.Replay {
		s.note("under bus.store_url this key reads live events only; replay from the stream EVENTS on that cluster")
	}
	return s.printer.Print(value.NewDict(name, value.NewDict("url", url, "ca", caPath, "nkey", keyPath, "domain", subject.StoreDomain)), "")
}

// writeSecret follows no link and replaces no file, since dir may be one that others can write.
func writeSecret(path string, secret []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(secret, '\n'))
	return errors.Join(err, file.Close())
}

func (s *session) listReaders(ctx context.Context) error {
	readers, err := subject.ListReaders.Call(ctx, s.conn, rpc.None{})
	if err != nil {
		return err
	}
	listing := value.NewDict()
	for _, r := range readers {
		listing.Set(r.Name, value.NewDict("key", r.Key, "added", r.Added.UTC().Format(time.RFC3339), "connections", r.Connections))
	}
	if len(readers) == 0 {
		s.note("there are no readers; `natron reader add NAME` makes one")
	}
	return s.printer.Print(listing, "")
}
