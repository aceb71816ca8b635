// Package backup writes a master's keys and store to one file, and puts them back.
//
// The file is a tar archive under gzip. In order, it holds:
//
//	natron-backup.json   the Head
//	pki/...              pki_dir
//	EVENTS/000001 ...    lists of records in msgpack, in the order of the stream
//	CHANGES/000001 ...
//	AUDIT/000001 ...
//	STATE/000001 ...
//	SHA256SUMS           of every file before it, as sha256sum writes them
//
// It holds records and not JetStream's files, so it does not depend on that version.
package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/upgrade"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Format is the version of the archive's layout. That of its records is store.Format.
const Format = 1

const (
	headName = "natron-backup.json"
	sumsName = "SHA256SUMS"
	pkiName  = "pki/"
	// maxEntry bounds each file of the archive.
	maxEntry = 64 << 20
)

// streams are the logs in a backup, in its order.
var streams = []string{store.EventsName, store.ChangesStream, store.AuditStream, store.StateStream}

// Head says what a backup is.
type Head struct {
	Format      int       `json:"format"`
	StoreFormat int       `json:"store_format"`
	Version     string    `json:"version"`
	Master      string    `json:"master"`
	Taken       time.Time `json:"taken"`
}

// Contents counts what a backup holds.
type Contents struct {
	Head
	Accepted, Jobs, Records int
}

// entry is one file of the archive, or a link.
type entry struct {
	name, link string
	mode       fs.FileMode
	data       []byte
	records    []store.Record // of a stream's file
}

func (c *Contents) count(e entry) {
	if strings.HasPrefix(e.name, pkiName+"minions/") && !e.mode.IsDir() {
		c.Accepted++
	}
	for _, r := range e.records {
		c.Records++
		if strings.HasPrefix(r.Subject, "job.") {
			c.Jobs++
		}
	}
}

// sum writes an entry's line of SHA256SUMS.
func (e entry) sum(sums *bytes.Buffer) {
	if !e.mode.IsRegular() {
		return
	}
	name := strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(e.name)
	if name != e.name {
		sums.WriteByte('\\')
	}
	fmt.Fprintf(sums, "%x  %s\n", sha256.Sum256(e.data), name)
}

type writer struct {
	Contents
	gzip *gzip.Writer
	tar  *tar.Writer
	sums bytes.Buffer
}

func newWriter(out io.Writer, head Head) (*writer, error) {
	w := &writer{Contents: Contents{Head: head}}
	w.gzip, _ = gzip.NewWriterLevel(out, gzip.BestSpeed) // the level is valid
	w.tar = tar.NewWriter(w.gzip)
	text, err := json.Marshal(head)
	if err != nil {
		return nil, err
	}
	return w, w.add(entry{name: headName, mode: 0o600, data: append(text, '\n')})
}

func (w *writer) add(e entry) (err error) {
	if e.records != nil {
		if e.data, err = msgpack.Marshal(e.records); err != nil {
			return err
		}
	}
	if len(e.data) > maxEntry {
		return tooLarge(e.name)
	}
	header := &tar.Header{
		Typeflag: tar.TypeReg, Name: e.name, Linkname: e.link, Mode: int64(e.mode.Perm()), Size: int64(len(e.data)),
		ModTime: w.Taken.Truncate(time.Second),
	}
	if e.mode.IsDir() {
		header.Typeflag = tar.TypeDir
	} else if e.link != "" {
		header.Typeflag = tar.TypeSymlink
	}
	if err = w.tar.WriteHeader(header); err == nil {
		_, err = w.tar.Write(e.data)
	}
	w.count(e)
	e.sum(&w.sums)
	return err
}

func (w *writer) close() error {
	if err := w.add(entry{name: sumsName, mode: 0o600, data: bytes.Clone(w.sums.Bytes())}); err != nil {
		return err
	}
	return errors.Join(w.tar.Close(), w.gzip.Close())
}

var errNoBackup = errors.New("it is not a backup that `natron backup` wrote")

func damaged(cause error) error {
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		return errors.New("it is cut short: copy it again, or use another backup")
	}
	return fmt.Errorf("it is damaged (%w): copy it again, or use another backup", cause)
}

// read hands each entry to take. Only when it returns nil are they known to be as they were written.
func read(in io.Reader, take func(Head, entry) error) (c Contents, _ error) {
	unpacked, err := gzip.NewReader(in)
	if errors.Is(err, gzip.ErrHeader) {
		return c, errNoBackup
	} else if err != nil {
		return c, damaged(err)
	}
	var sums bytes.Buffer
	var old *upgrade.Converter // for a backup of format 1
	for archive := tar.NewReader(unpacked); ; {
		e, err := next(archive)
		switch {
		case errors.Is(err, tar.ErrHeader) && sums.Len() == 0:
			return c, errNoBackup
		case err != nil:
			return c, damaged(err)
		case sums.Len() == 0:
			if err = c.readHead(e); c.StoreFormat < store.Format {
				old = upgrade.New(c.Taken)
			}
		case e.name == sumsName:
			if !bytes.Equal(e.data, sums.Bytes()) {
				return c, damaged(errors.New("a file does not match its hash"))
			}
			if _, err := io.CopyN(io.Discard, unpacked, maxEntry); !errors.Is(err, io.EOF) {
				// Gzip's own checksum is at its end.
				return c, damaged(errors.Join(err, errors.New("it does not end as a backup should")))
			}
			if old == nil {
				return c, nil
			}
			return c, take(c.Head, entry{name: store.StateStream + "/rest", records: old.Rest(c.Master, false)})
		default:
			if err = e.interpret(old); err == nil {
				c.count(e)
				err = take(c.Head, e)
			}
		}
		e.sum(&sums)
		if err != nil {
			return c, err
		}
		if sums.Len() > maxEntry {
			return c, errNoBackup
		}
	}
}

func next(archive *tar.Reader) (entry, error) {
	header, err := archive.Next()
	if err != nil {
		return entry{}, err
	}
	if header.Size > maxEntry {
		return entry{}, fmt.Errorf("%q is over %d MiB", header.Name, maxEntry>>20)
	}
	data, err := io.ReadAll(archive)
	return entry{name: header.Name, link: header.Linkname, mode: header.FileInfo().Mode(), data: data}, err
}

func (c *Contents) readHead(e entry) error {
	if e.name != headName || json.Unmarshal(e.data, &c.Head) != nil || c.Format < 1 {
		return errNoBackup
	}
	if c.Format > Format || c.StoreFormat > store.Format {
		return fmt.Errorf("it was written by the newer Natron %s, in the formats %d and %d, "+
			"and this one reads %d and %d: restore it with that version",
			c.Version, c.Format, c.StoreFormat, Format, store.Format)
	}
	return nil
}

func (e *entry) interpret(old *upgrade.Converter) error {
	folder, rest, _ := strings.Cut(e.name, "/")
	switch {
	case folder+"/" == pkiName && fs.ValidPath(rest) &&
		(e.mode.IsRegular() && e.link == "" || e.mode.IsDir() || e.mode.Type() == fs.ModeSymlink):
		return nil
	case slices.Contains(streams, folder) && e.mode.IsRegular():
		if wire.Raw(e.data).Items() == nil { // the library would allocate whatever length it is told
			return damaged(fmt.Errorf("%s is not a list of records", e.name))
		}
		if err := e.decode(folder, old); err != nil {
			return damaged(fmt.Errorf("%s: %w", e.name, err))
		}
		return nil
	}
	return damaged(fmt.Errorf("it holds %q", e.name))
}

// decode reads the records of a stream's file. Without a converter they are of the present format.
func (e *entry) decode(stream string, converter *upgrade.Converter) error {
	if converter == nil {
		return msgpack.Unmarshal(e.data, &e.records)
	}
	var records []upgrade.Record
	err := msgpack.Unmarshal(e.data, &records)
	for _, old := range records {
		if stream == store.EventsName {
			e.records = append(e.records, converter.Event(old))
		} else if r, there := converter.State(old); there {
			e.records = append(e.records, r)
		}
	}
	return err
}

// Verify reads a whole backup, and changes nothing.
func Verify(in io.Reader) (Contents, error) { return read(in, func(Head, entry) error { return nil }) }

func tooLarge(name string) error {
	return fmt.Errorf("%s is over %d MiB, which a backup does not take", name, maxEntry>>20)
}
