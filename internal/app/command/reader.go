package command

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

func runReader(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron reader", credentialUsage,
		"Manage the credentials with which outside programs read events.", stdio)
	results := s.Flags.Bool("results", false,
		"with add: also give the arguments and results of jobs and runners, and beacons' data, which can hold passwords and pillar")
	tags := s.Flags.StringArray("tags", nil, "with add: give only the events whose tag matches this `glob`; may be repeated")
	grants := s.Flags.StringArray("grant", nil,
		"with add: let bus/client run this `entry` of an access list, such as test.ping or '{web*: [pkg.*]}'; may be repeated")
	return s.manageCredentials(ctx, args, "reader", func() (subject.Reader, error) {
		list, err := parseGrants(*grants)
		return subject.Reader{Scope: subject.Scope{Withhold: !*results, Tags: *tags}, Grants: list}, err
	})
}

const credentialUsage = "[options] add NAME | list | remove NAME"

// parseGrants reads each word as YAML if it begins like a list or a mapping, and otherwise as a pattern of functions.
func parseGrants(words []string) (wire.Raw, error) {
	list := value.NewList()
	for _, word := range words {
		if !strings.HasPrefix(word, "{") && !strings.HasPrefix(word, "[") && !strings.Contains(word, ": ") {
			list.Append(word)
			continue
		}
		parsed, err := yaml.Load(word)
		if err != nil {
			return nil, fmt.Errorf("--grant %.100q cannot be read; write it as in '{web*: [pkg.*]}': %w", word, err)
		}
		items, isList := value.Items(parsed)
		if !isList {
			items = []any{parsed}
		}
		list.Items = append(list.Items, items...)
	}
	return wire.Marshal(list), nil
}

// manageCredentials runs `natron reader` or `natron part`. rights returns what add is to give, once the flags are read.
func (s *session) manageCredentials(
	ctx context.Context, args []string, kind string, rights func() (subject.Reader, error),
) int {
	dir := s.Flags.String("dir", ".", "`folder` in which add writes NAME.nk and "+caFile)
	var life time.Duration
	s.DurationFlag(&life, "expires", "", "with add: end the credential after this time, such as 90d")
	s.AddOutputFlags()
	if status, done := s.Parse(args); done {
		return status
	}
	verb, name := s.Flags.Arg(0), s.Flags.Arg(1)
	if words := map[string]int{"add": 2, "remove": 2, "list": 1}[verb]; words == 0 || words != s.Flags.NArg() {
		return s.UsageError("give add NAME, list or remove NAME")
	}
	reader := subject.Reader{}
	if kind == "part" {
		reader.Part = subject.Reactors // either will do for list and remove
	}
	if verb == "add" {
		var err error
		if reader, err = rights(); err != nil {
			return s.UsageError("%v", err)
		}
	}
	reader.Name = name
	if s.Flags.Changed("expires") {
		reader.Expires = time.Now().Add(life)
	}
	return s.run(ctx, func(ctx context.Context) (status int, err error) {
		switch verb {
		case "add":
			err = s.addCredential(ctx, reader, *dir)
		case "list":
			err = s.listCredentials(ctx, kind)
		default:
			if _, err = subject.RemoveReader.Call(ctx, s.conn, reader); err == nil {
				s.say("The %s %s is removed, and its connections are closed.", kind, name)
			}
		}
		return cli.ExitOK, err
	})
}

const caFile = "natron-ca.pem"

// addCredential makes the key here, so that no master ever holds its secret half.
func (s *session) addCredential(ctx context.Context, reader subject.Reader, dir string) error {
	pair, err := nkeys.CreateUser()
	if err != nil {
		return err
	}
	public, _ := pair.PublicKey() // a new pair has both halves
	seed, _ := pair.Seed()
	reader.Key = public
	name := reader.Name
	access, err := subject.AddReader.Call(ctx, s.conn, reader)
	if err != nil {
		return err
	}
	keyPath, caPath := filepath.Join(dir, name+".nk"), filepath.Join(dir, caFile)
	if err := errors.Join(os.MkdirAll(dir, 0o700), atomicfile.Write(caPath, []byte(access.CA), 0o644), writeSecret(keyPath, seed)); err != nil {
		_, kept := subject.RemoveReader.Call(ctx, s.conn, reader)
		return errors.Join(fmt.Errorf("the credential is not added, since its files cannot be written; choose another --dir: %w", err), kept)
	}
	host, port, _ := net.SplitHostPort(access.Listen)
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		host, _ = os.Hostname()
	}
	url := "tls://" + net.JoinHostPort(host, port)
	if reader.Part != "" {
		s.note("%s", partAdvice(reader.Part, net.JoinHostPort(host, port), keyPath))
		return s.printer.Print(value.NewDict(name, value.NewDict("url", url, "ca", caPath, "nkey", keyPath)), "")
	}
	if reader.Scope.Withhold {
		s.note("this reader gets no arguments or results of jobs and runners, and no data of beacons; --results would give those too")
	} else {
		s.note("this reader sees arguments and results, and those can hold passwords and pillar: guard %s as you do the master", keyPath)
	}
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

func (s *session) listCredentials(ctx context.Context, kind string) error {
	readers, err := subject.ListReaders.Call(ctx, s.conn, rpc.None{})
	if err != nil {
		return err
	}
	listing := value.NewDict()
	for _, r := range readers {
		if (r.Part != "") != (kind == "part") {
			continue
		}
		entry := value.NewDict("key", r.Key, "added", r.Added.UTC().Format(time.RFC3339), "connections", r.Connections)
		if !r.Expires.IsZero() {
			entry.Update(value.NewDict("expires", r.Expires.UTC().Format(time.RFC3339), "expired", r.Expired()))
		}
		if r.Part != "" {
			entry.Set("for", string(r.Part))
		} else {
			entry.Set("results", !r.Scope.Withhold)
		}
		if len(r.Scope.Tags) > 0 {
			entry.Set("tags", value.StringList(r.Scope.Tags))
		}
		if r.Grants.Truth() {
			entry.Set("grants", r.Grants.Value())
		}
		listing.Set(r.Name, entry)
	}
	if listing.Len() == 0 {
		s.note("there are no %ss; `natron %[1]s add NAME` makes one", kind)
	}
	return s.printer.Print(listing, "")
}
