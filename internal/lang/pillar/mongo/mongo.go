// Package mongo is the ext_pillar that reads a minion's document from MongoDB.
// It stands apart so that only the master links the driver.
package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/mongoconfig"
)

type source struct {
	args, opts *value.Dict
	rename     *pyre.Regexp
	projection bson.D

	mu       sync.Mutex
	database *mongo.Database // connected on first use
}

// New is a [pillar.SourceFactory]. The server is named by the options mongo.uri,
// or mongo.host, mongo.port, mongo.db, mongo.user and mongo.password.
func New(config any, opts pillar.Options) (pillar.Source, error) {
	if config == nil {
		config = &value.Dict{}
	}
	args, err := pillar.Arguments(config, "collection", "id_field", "re_pattern", "re_replace", "fields")
	if err != nil {
		return nil, err
	}
	s := &source{args: args, opts: opts.Opts}
	if err := mongoconfig.Settings(s.option).Check(); err != nil {
		return nil, err
	}
	if pattern := args.Text("re_pattern"); pattern != "" {
		if s.rename, err = pyre.Compile(pattern, 0); err != nil {
			return nil, fmt.Errorf("re_pattern: %w", err)
		}
	}
	fields, _ := value.Items(args.Get("fields"))
	for _, field := range fields {
		s.projection = append(s.projection, bson.E{Key: value.Str(field), Value: true})
	}
	for field, wanted := range args.Dict("fields").All() {
		s.projection = append(s.projection, bson.E{Key: value.Str(field), Value: value.Truth(wanted)})
	}
	return s, nil
}

func (s *source) option(name string) string {
	if v := s.opts.Get("mongo." + name); v != nil {
		return value.Str(v)
	}
	return ""
}

func (s *source) connect() (_ *mongo.Database, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.database == nil {
		s.database, err = mongoconfig.Settings(s.option).Connect(pillar.ExecTimeout)
	}
	return s.database, err
}

// Close ends the connections.
func (s *source) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.database == nil {
		return nil
	}
	return s.database.Client().Disconnect(context.Background())
}

func (s *source) Pillar(ctx context.Context, job *pillar.Job) (*value.Dict, error) {
	database, err := s.connect()
	id := job.ID
	if err == nil && s.rename != nil {
		id, _, err = s.rename.Sub(s.args.Text("re_replace"), id, 0)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := pillar.Asking(ctx)
	defer cancel()
	find := options.FindOne()
	if s.projection != nil {
		find.SetProjection(s.projection)
	}
	var document bson.D
	err = database.Collection(cmp.Or(s.args.Text("collection"), "pillar")).
		FindOne(ctx, bson.D{{Key: cmp.Or(s.args.Text("id_field"), "_id"), Value: id}}, find).Decode(&document)
	if err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	data := convert(document).(*value.Dict)
	if key, ok := data.Lookup("_id"); ok {
		data.Set("_id", value.Str(key))
	}
	return data, nil
}

func convert(v any) any {
	switch v := v.(type) {
	case nil, bool, string, float64, int32, int64:
		return value.Of(v)
	case bson.D:
		d := value.SizedDict(len(v))
		for _, e := range v {
			d.Set(e.Key, convert(e.Value))
		}
		return d
	case bson.A:
		list := value.NewList()
		for _, item := range v {
			list.Append(convert(item))
		}
		return list
	case bson.ObjectID:
		return v.Hex()
	case bson.DateTime:
		return v.Time().UTC()
	case bson.Binary:
		return value.Bytes(v.Data)
	}
	return fmt.Sprint(v)
}
