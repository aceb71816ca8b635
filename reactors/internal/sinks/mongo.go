package sinks

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/mongoconfig"
)

// MongoDB's limits on one document.
const (
	maxDocument = 16 << 20
	maxNesting  = 100
)

var collections = [...]string{anEvent: "events", aJob: "jobs", aReturn: "saltReturns"}

// mongoStore writes the collections of the mongo returner of Salt 3007.
type mongoStore struct {
	get      settings
	database *mongo.Database
}

func newMongo(cfg *config.Master, _ string) (destination, error) {
	get := settingsOf(cfg, "mongo")
	return &mongoStore{get: get}, mongoconfig.Settings(get).Check()
}

// indexExists lists the server's codes for an index that is there under another name, or with other options.
var indexExists = []int32{85, 86}

func (m *mongoStore) connect(ctx context.Context) (err error) {
	if m.database, err = mongoconfig.Settings(m.get).Connect(3 * time.Second); err != nil {
		return err
	}
	for _, index := range [][2]string{
		{"saltReturns", "minion"}, {"saltReturns", "jid"}, {"jobs", "jid"}, {"events", "tag"},
	} {
		if m.get("indexes") == "" {
			break
		}
		_, err := m.database.Collection(index[0]).Indexes().CreateOne(ctx,
			mongo.IndexModel{Keys: bson.D{{Key: index[1], Value: 1}}})
		failed, _ := errors.AsType[mongo.CommandError](err)
		if err != nil && !slices.Contains(indexExists, failed.Code) {
			m.close()
			return fmt.Errorf("creating the indexes that mongo.indexes asks for: %w", err)
		}
	}
	return nil
}

func (m *mongoStore) write(ctx context.Context, rows []row) error {
	if m.database == nil {
		if err := m.connect(ctx); err != nil {
			return err
		}
	}
	var documents [len(collections)][]bson.Raw
	for _, r := range rows {
		encoded, err := document(r, objectID(r))
		if err != nil {
			return refusal{err}
		}
		documents[r.kind] = append(documents[r.kind], encoded)
	}
	for k, batch := range documents {
		if len(batch) == 0 {
			continue
		}
		if err := m.insert(ctx, kind(k), batch); err != nil {
			return err
		}
	}
	return nil
}

// probe inserts a document and deletes it, since a lone server has no transactions.
// All probes have one id, so at most one stays in a collection that allows no deletion.
func (m *mongoStore) probe(ctx context.Context, r row) error {
	var id bson.ObjectID
	encoded, err := document(r, id)
	if err != nil {
		return err
	}
	if err := m.insert(ctx, r.kind, []bson.Raw{encoded}); err != nil {
		return err
	}
	_, _ = m.database.Collection(collections[r.kind]).DeleteOne(ctx, bson.M{"_id": id})
	return nil
}

// faultyDocument lists the server's codes that may blame a document.
var faultyDocument = []int{
	2, 14, 15, 22, 52, 53, 55, 56, 57, 10334, // its values, keys, size or depth
	121,                 // a validator
	11000, 16755, 17280, // a unique or geospatial index, or a key too long for one
	171, 201, 16746, 16766, // an array that a compound, text or hashed index cannot take
	17261, 17262, // a field called language, under a text index
}

// insert forgives the documents that are there already.
func (m *mongoStore) insert(ctx context.Context, k kind, documents []bson.Raw) error {
	_, err := m.database.Collection(collections[k]).InsertMany(ctx, documents, options.InsertMany().SetOrdered(false))
	bulk, ok := errors.AsType[mongo.BulkWriteException](err)
	if !ok || bulk.WriteConcernError != nil || len(bulk.WriteErrors) == 0 {
		return err
	}
	for _, failed := range bulk.WriteErrors {
		switch {
		case isRepeat(failed.WriteError):
		case slices.Contains(faultyDocument, failed.Code):
			return rejection{errors.New(failed.Message), strconv.Itoa(failed.Code), m.probe}
		default:
			return errors.New(failed.Message)
		}
	}
	return nil
}

const duplicateKey = 11000

// isRepeat reports whether a document has failed only because its _id is there.
func isRepeat(failed mongo.WriteError) bool {
	index, _ := failed.Raw.Lookup("keyPattern").DocumentOK()
	_, err := index.LookupErr("_id")
	return failed.Code == duplicateKey && err == nil
}

// objectID sorts by time as a usual one does.
// For a job and its returns that is the job's time, which every master agrees on.
func objectID(r row) (id bson.ObjectID) {
	at := r.at
	if r.kind != anEvent {
		var ok bool
		if at, ok = wire.JIDTime(r.fields().Text("jid")); !ok {
			at = time.Unix(0, 0)
		}
	}
	sum := sha256.Sum256([]byte(r.key))
	copy(id[4:], sum[:])
	binary.BigEndian.PutUint32(id[:], uint32(at.Unix()))
	if r.kind == anEvent { // within one boot of a master no two have the same microsecond, so five bytes of hash are enough
		binary.BigEndian.PutUint32(id[4:], uint32(at.Nanosecond()/1000)<<8|uint32(sum[0]))
	}
	return id
}

// Keys are escaped as Salt's returner does for each collection. It lets a NUL fail the write.
var (
	eventKeys  = strings.NewReplacer("\x00", "%00")
	returnKeys = strings.NewReplacer("\x00", "%00", ".", "-")
	jobKeys    = strings.NewReplacer("\x00", "%00", "%", "%25", `\`, "%5c", "$", "%24", ".", "%2e")
)

func document(r row, id bson.ObjectID) (bson.Raw, error) {
	data := r.data.Value()
	top, _ := data.(*value.Dict)
	var fields *value.Dict
	keys := eventKeys
	switch r.kind {
	case anEvent:
		fields = value.NewDict("tag", r.tag, "data", data)
	case aJob:
		fields, keys = top, jobKeys
	case aReturn:
		fields = value.NewDict("minion", top.Get("id"), "jid", top.Get("jid"), "return", top.Get("return"),
			"fun", top.Get("fun"), "full_ret", top)
		keys = returnKeys
		if top.Has("out") {
			fields.Set("out", top.Get("out"))
		}
	}
	converted, err := toBSON(fields.Clone(), keys, 1)
	if err != nil {
		return nil, err
	}
	encoded, err := bson.Marshal(append(bson.D{{Key: "_id", Value: id}}, converted.(bson.D)...))
	if len(encoded) > maxDocument {
		err = fmt.Errorf("the document has %d bytes, over MongoDB's limit of %d", len(encoded), maxDocument)
	}
	return encoded, err
}

func toBSON(v any, keys *strings.Replacer, depth int) (_ any, err error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("the document is nested over MongoDB's limit of %d levels", maxNesting)
	}
	if items, isList := value.Items(v); isList {
		if keys == returnKeys { // Salt leaves the dots within lists, so queries expect them
			keys = eventKeys
		}
		array := make(bson.A, len(items))
		for i := 0; i < len(items) && err == nil; i++ {
			array[i], err = toBSON(items[i], keys, depth+1)
		}
		return array, err
	}
	switch v := v.(type) {
	case nil, bool, int, float64, string, time.Time:
		return v, nil
	case value.Bytes:
		return []byte(v), nil
	case *value.Dict:
		document := make(bson.D, 0, v.Len())
		used := map[string]bool{}
		for key, item := range v.All() {
			text := strings.ToValidUTF8(value.Str(key), "\uFFFD")
			name := keys.Replace(text)
			if name != key && v.Has(name) { // a.b beside a-b, of which Salt keeps one
				name = jobKeys.Replace(text)
			}
			for used[name] || name != key && v.Has(name) {
				name += "_"
			}
			if item, err = toBSON(item, keys, depth+1); err != nil {
				return nil, err
			}
			document = append(document, bson.E{Key: name, Value: item})
			used[name] = true
		}
		return document, nil
	}
	return value.Str(v), nil // a number beyond 64 bits
}

func (m *mongoStore) tidy(context.Context) (bool, error) { return false, nil }

func (m *mongoStore) close() {
	if m.database != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = m.database.Client().Disconnect(ctx) // nothing is left to write
		m.database = nil
	}
}
