// Package streams keeps a store's streams in JetStream, on the embedded server or on the cluster of bus.store_url.
package streams

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// FormatKey names the format in the metadata of a stream.
	FormatKey = "natron_format"
	// PendingKey is there while a migration is under way.
	PendingKey = "natron_upgrading"
	// replicas is how many servers of an outside cluster hold each stream.
	replicas = 3
	// duplicateWindow is how long an outside cluster remembers the ids of the records that it has taken.
	duplicateWindow = time.Minute
	// codeNotClustered is how a lone server refuses replicas.
	codeNotClustered = 10074
)

// Disk implements store.Disk.
type Disk struct {
	NATS *nats.Conn
	// Dir holds the master's own files. With "" there are none, and the streams are in memory.
	Dir string
	// Shared says that the streams are on an outside cluster.
	Shared bool
	Health *store.Health
	Log    hclog.Logger
}

// ReadFile implements store.Disk.
func (d Disk) ReadFile(name string) ([]byte, error) {
	if d.Dir == "" {
		return nil, fs.ErrNotExist
	}
	return os.ReadFile(filepath.Join(d.Dir, name))
}

// WriteFile implements store.Disk.
func (d Disk) WriteFile(name string, data []byte) error {
	if d.Dir == "" {
		return nil
	}
	return cmp.Or(os.MkdirAll(d.Dir, 0o700), atomicfile.Write(filepath.Join(d.Dir, name), data, 0o600))
}

// Open implements store.Disk.
func (d Disk) Open(ctx context.Context, config store.StreamConfig) (store.Stream, error) {
	return d.OpenWith(ctx, config, func(*jetstream.StreamConfig) {})
}

// OpenWith is Open with other settings, which also apply to a stream that is there already.
func (d Disk) OpenWith(
	ctx context.Context, config store.StreamConfig, adjust func(*jetstream.StreamConfig),
) (*Stream, error) {
	// An outside cluster may be electing a leader, or making this very stream for another master.
	for start := time.Now(); ; {
		s, err := d.open(ctx, config, adjust)
		if err == nil {
			s.opened = time.Now()
		}
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil || time.Since(start) > time.Minute {
			return s, err
		}
	}
}

func (d Disk) open(ctx context.Context, c store.StreamConfig, adjust func(*jetstream.StreamConfig)) (*Stream, error) {
	s, err := d.Existing(ctx, c.Name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		config := d.settings(c)
		adjust(&config)
		return d.create(ctx, config)
	case err != nil:
		return nil, err
	case s.Metadata()[FormatKey] != strconv.Itoa(store.Format):
		return nil, fmt.Errorf(
			"it has format %q and this Natron reads format %d: run the version that wrote it, or a later one",
			s.Metadata()[FormatKey], store.Format)
	}
	s.raiseReplicas(ctx)
	return s, s.Update(ctx, adjust)
}

func (d Disk) settings(c store.StreamConfig) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: c.Name, AllowAtomicPublish: true, AllowDirect: true, Duplicates: duplicateWindow,
		Metadata: map[string]string{},
	}
	SetFormat(&config)
	if c.Latest {
		config.MaxMsgsPerSubject = 1
	}
	if c.Transient || d.Dir == "" && !d.Shared {
		config.Storage = jetstream.MemoryStorage
	}
	if d.Shared {
		config.Replicas = replicas
	}
	return config
}

// ingest names the format, so that a master of another cannot go on writing to an outside cluster.
func ingest(stream, subject string) string {
	return "in." + strconv.Itoa(store.Format) + "." + stream + "." + subject
}

// SetFormat makes a stream one of the present format, which only masters of that can write to.
func SetFormat(c *jetstream.StreamConfig) {
	// Records come in under another subject than they are stored by, so that a
	// live subscriber never sees one that the stream goes on to refuse.
	source := ingest(c.Name, store.Everything)
	c.Subjects = []string{source}
	c.SubjectTransform = &jetstream.SubjectTransformConfig{Source: source, Destination: store.Everything}
	c.Metadata[FormatKey] = strconv.Itoa(store.Format)
}

func notClustered(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == codeNotClustered
}

func (d Disk) create(ctx context.Context, config jetstream.StreamConfig) (*Stream, error) {
	js, err := jetstream.New(d.NATS)
	if err != nil {
		return nil, err
	}
	stream, err := js.CreateStream(ctx, config)
	if notClustered(err) {
		d.Log.Warn("the server of bus.store_url is no cluster, so the stream has one copy", "stream", config.Name)
		config.Replicas = 1
		stream, err = js.CreateStream(ctx, config)
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another master was quicker
		return d.Existing(ctx, config.Name)
	}
	if err != nil && config.Replicas > 1 {
		err = fmt.Errorf("%w; the cluster of bus.store_url must have %d servers up", err, replicas)
	}
	if err != nil {
		return nil, err
	}
	return d.wrap(js, stream), nil
}

// Existing returns a stream of any format, or jetstream.ErrStreamNotFound.
func (d Disk) Existing(ctx context.Context, name string) (*Stream, error) {
	js, err := jetstream.New(d.NATS)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	return d.wrap(js, stream), nil
}

// Names returns the names of all streams.
func (d Disk) Names(ctx context.Context) (names []string, _ error) {
	js, err := jetstream.New(d.NATS)
	if err != nil {
		return nil, err
	}
	listed := js.StreamNames(ctx)
	for name := range listed.Name() {
		names = append(names, name)
	}
	return names, listed.Err()
}

// Delete removes a stream with all that it holds.
func (d Disk) Delete(ctx context.Context, name string) error {
	stream, err := d.Existing(ctx, name)
	if err != nil {
		return err
	}
	return stream.Delete(ctx)
}

func (d Disk) wrap(js jetstream.JetStream, stream jetstream.Stream) *Stream {
	config := stream.CachedInfo().Config
	return &Stream{disk: d, js: js, name: config.Name, config: config}
}

// Stream implements store.Stream.
type Stream struct {
	disk   Disk
	js     jetstream.JetStream
	name   string
	config jetstream.StreamConfig
	// opened is when Open returned it, and zero for one from Existing.
	opened time.Time
}

// Metadata returns that of the stream's settings.
func (s *Stream) Metadata() map[string]string { return s.config.Metadata }

// Update changes the stream's settings.
func (s *Stream) Update(ctx context.Context, adjust func(*jetstream.StreamConfig)) error {
	config := s.config
	config.Metadata = maps.Clone(config.Metadata)
	adjust(&config)
	if reflect.DeepEqual(config, s.config) {
		return nil
	}
	stream, err := s.js.UpdateStream(ctx, config)
	if err == nil {
		s.config = stream.CachedInfo().Config
	}
	return err
}

func (s *Stream) raiseReplicas(ctx context.Context) {
	if !s.disk.Shared || s.config.Replicas >= replicas || s.disk.NATS.ConnectedClusterName() == "" {
		return
	}
	if err := s.Update(ctx, func(c *jetstream.StreamConfig) { c.Replicas = replicas }); err != nil {
		s.disk.Log.Warn(
			"a stream has too few replicas, and cannot be given more: add servers to bus.store_url's cluster",
			"stream", s.name, "replicas", s.config.Replicas, "error", err)
	}
}

// Delete removes the stream with all that it holds.
func (s *Stream) Delete(ctx context.Context) error { return s.js.DeleteStream(ctx, s.name) }

// MaxRecord implements store.Stream.
func (s *Stream) MaxRecord() int {
	return min(store.MaxRecord, int(s.disk.NATS.MaxPayload())-3*store.MaxSubject)
}

// request makes a request of JetStream's API, which the stream's leader answers.
func (s *Stream) request(ctx context.Context, what string, request, into any) error {
	return s.retry(ctx, func(ctx context.Context) error { return s.requestOnce(ctx, what, request, into) })
}

func (s *Stream) requestOnce(ctx context.Context, what string, request, into any) error {
	body, _ := json.Marshal(request) // plain values always encode
	reply, err := s.disk.NATS.RequestWithContext(ctx, "$JS.API.STREAM."+what+"."+s.name, body)
	if err != nil {
		return err
	}
	return decodeReply(reply.Data, into)
}

func decodeReply(reply []byte, into any) error {
	var outcome struct {
		Error *jetstream.APIError `json:"error"`
	}
	if err := errors.Join(json.Unmarshal(reply, &outcome), json.Unmarshal(reply, into)); err != nil {
		return fmt.Errorf("an answer of JetStream cannot be read: %w", err)
	}
	if outcome.Error != nil {
		return outcome.Error
	}
	return nil
}

// A request waits replicaTimeout for a server of an outside cluster, which may have just died, and then ever longer.
const (
	replicaTimeout = time.Second
	longestTimeout = 4 * time.Second
)

// retry tries a request that can be repeated. An outside cluster is given the time to elect a leader.
func (s *Stream) retry(ctx context.Context, try func(context.Context) error) error {
	timeout := rpc.DefaultTimeout
	if s.disk.Shared {
		timeout = replicaTimeout
	}
	for start := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := try(attempt)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) { // it may only be slow
			timeout = min(2*timeout, longestTimeout)
		}
		refusal, refused := errors.AsType[*jetstream.APIError](err)
		// For a moment, a server of an outside cluster may not know of a stream that has just been made.
		early := refused && refusal.ErrorCode == jetstream.JSErrCodeStreamNotFound &&
			time.Since(s.opened) < store.SharedTimeout
		final := err == nil || refused && refusal.Code != http.StatusServiceUnavailable && !early
		if final || !s.disk.Shared || time.Since(start) > store.SharedTimeout || !sleep.For(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// Info implements store.Stream.
func (s *Stream) Info(ctx context.Context) (store.StreamInfo, error) {
	var info struct {
		State   jetstream.StreamState  `json:"state"`
		Cluster *jetstream.ClusterInfo `json:"cluster"`
	}
	err := s.retry(ctx, func(ctx context.Context) error {
		info.Cluster = nil
		err := s.requestOnce(ctx, "INFO", struct{}{}, &info)
		if err == nil && s.config.Replicas > 1 && info.Cluster != nil && info.Cluster.Leader == "" {
			return errors.New("the stream has no leader") // so a replica has answered, which may lag
		}
		return err
	})
	state := info.State
	return store.StreamInfo{First: state.FirstSeq, Last: state.LastSeq, Records: state.Msgs, Bytes: state.Bytes}, err
}

// Purge implements store.Stream.
func (s *Stream) Purge(ctx context.Context, filter string, before uint64) error {
	if before <= 1 { // JetStream would take that for no bound
		return nil
	}
	request := jetstream.StreamPurgeRequest{Sequence: before}
	if filter != store.Everything {
		request.Subject = filter
	}
	return s.request(ctx, "PURGE", request, new(struct{}))
}
