package feed

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/upgrade"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// maxUnpacked and maxRecords bound a batch.
	maxRecords  = 2 * store.ReadRecords
	maxUnpacked = 4 * store.MaxRecord
	// A boot and a gap in its counters each take memory for as long as their records are kept. They are charged as
	// so many bytes, so that the budget bounds them too.
	bootCost = 128 << 10
	gapCost  = 4 << 10
)

// Receiver stores the records of the sites directly below.
type Receiver struct {
	Deps
	// Keeps is the age at which records expire here.
	Keeps time.Duration
	Log   hclog.Logger

	warnings loglimit.Log
}

// Filter judges what one site sends.
type Filter interface {
	// Event is given the site that the event claims, or "" for the sending site itself.
	Event(ctx context.Context, tag, site string) (Placement, error)
	// Job returns the record to keep of a job that was started below, or nil.
	Job(ctx context.Context, job subject.Job) (*subject.Job, error)
	// Given returns a job of this level if the site was given it, and otherwise nil.
	Given(ctx context.Context, jid subject.JID) (*subject.Job, error)
	// Afford charges bytes to the share of one such job, or with "" to the site's own.
	Afford(jid subject.JID, size int) bool
}

// Placement says how an event from below is stored: under its own tag, under syndic/SITE/TAG, both or neither.
type Placement struct {
	Site           string
	Bare, Prefixed bool
}

// held returns the site's records that this master has, by the site's own ids.
func (rc *Receiver) held(secrets []string) store.Position {
	have := store.Position{}
	for _, secret := range secrets[:min(len(secrets), maxSecrets)] {
		prefix := prefixOf(secret, false)
		for lifted, spans := range rc.Events.Log.PositionUnder(prefix) {
			boot := lifted[len(prefix):]
			have.Join(store.Position{boot: lower(boot, spans)})
		}
	}
	return have
}

// Position answers subject.AskPosition.
func (rc *Receiver) Position(site string, secrets []string) subject.UpperPosition {
	earlier := rc.Events.Log.PositionUnder(upgrade.SitePrefix(site))
	return subject.UpperPosition{Have: store.Union(rc.held(secrets), earlier), Keeps: rc.Keeps}
}

var errOverShare = rpc.Errorf(rpc.OverShare,
	"the site is over its share of the store: quieten it, or raise bus.max_size above")

// Take stores a batch from a direct site, as far as the filter allows.
func (rc *Receiver) Take(ctx context.Context, site string, batch subject.FeedBatch, filter Filter) error {
	prefix := prefixOf(batch.Secret, false)
	held := rc.Events.Log.PositionUnder(prefix)
	if batch.After.Boot != "" && !held.Has(lift(prefix, store.Record{ID: batch.After}).ID) {
		return errors.New("the batch before this one was not stored")
	}
	sent, err := unpack(batch.Packed)
	if err != nil {
		return err
	}
	var kept []store.Record
	var heldBack error
	for _, r := range sent {
		lifted := lift(prefix, r)
		if held.Holds(lifted) {
			continue
		}
		records, job, err := rc.relabel(ctx, site, lifted, filter)
		if err != nil {
			return err
		}
		if batch.Urgent && lacksParts(held, records[0]) {
			continue
		}
		if filter.Afford(job, cost(held, records)) {
			held.Add(lifted)
			kept = append(kept, records...)
		} else if !batch.Urgent {
			heldBack = errOverShare
			break
		}
	}
	if err := rc.restoreReceipts(ctx, batch, kept); err != nil {
		return err
	}
	return cmp.Or(rc.store(ctx, batch.Secret, kept), heldBack)
}

func unpack(packed []byte) (records []store.Record, _ error) {
	if len(packed) == 0 {
		return nil, nil
	}
	body, err := subject.Unpack(packed, maxUnpacked)
	if err == nil {
		var count int
		if count, err = msgpack.NewDecoder(bytes.NewReader(body)).DecodeArrayLen(); count > maxRecords {
			err = errors.New("too many records")
		}
	}
	if err == nil {
		err = rpc.DecodeForeign(body, &records)
	}
	if err != nil || slices.ContainsFunc(records, func(r store.Record) bool { return !validID(r) }) {
		return nil, errors.New("a batch is damaged or too large")
	}
	return records, nil
}

// lacksParts reports whether a large event has come without the records just before it.
func lacksParts(held store.Position, r store.Record) bool {
	e, err := subject.OpenEnvelope(r.Data)
	if err != nil || subject.TagOf(r) == "" || e.Parts.Size == 0 {
		return false
	}
	ids, first := 2*((e.Parts.Size-1)/subject.StoredPart+1), r.Span().First
	return first <= ids || !held[r.ID.Boot].Covers(store.Span{First: first - ids, Last: first - 1})
}

func cost(held store.Position, records []store.Record) (size int) {
	first := records[0]
	switch spans := held[first.ID.Boot]; {
	case len(spans) == 0:
		size = bootCost
	case !spans.Has(first.Span().First-1) && first.Span().First > 1:
		size = gapCost
	}
	for _, r := range records {
		size += r.Size()
		if e, err := subject.OpenEnvelope(r.Data); err == nil && subject.TagOf(r) != "" { // as readers get it
			unpacked, _ := subject.UnpackedSize(e.Packed)
			size += max(unpacked-len(e.Packed), 0) + int(e.Parts.Unpacked-min(e.Parts.Size, e.Parts.Unpacked))
		}
	}
	return size
}

// store keeps returns out of the durable log under job_cache: False. Each log accounts for the ids of the other.
func (rc *Receiver) store(ctx context.Context, secret string, records []store.Record) error {
	if rc.Events.Returns != rc.Events.Log {
		transient := make([]store.Record, len(records))
		for i, r := range records {
			transient[i] = r.Voided()
			if subject.IsPart(r.Subject) || subject.IsReturn(r.Subject) {
				transient[i], records[i] = r, r.Voided()
			}
			_, boot, _ := strings.Cut(string(r.ID.Boot), "/")
			transient[i].ID.Boot = rpc.BootID(prefixOf(secret, true) + boot)
		}
		if err := rc.Events.Returns.Import(ctx, store.Collapse(transient)); err != nil {
			return err
		}
	}
	return rc.Events.Log.Import(ctx, store.Collapse(records))
}
