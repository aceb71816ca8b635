package mongo

import (
	"fmt"
	"net"
	"os/exec"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestAgainstMongod(t *testing.T) {
	if _, err := exec.LookPath("mongod"); err != nil {
		t.Skip("mongod is not on PATH")
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	port := listener.Addr().(*net.TCPAddr).Port
	listener.Close()
	server := exec.CommandContext(t.Context(), "mongod", "--dbpath", t.TempDir(), "--bind_ip", "127.0.0.1", "--port", fmt.Sprint(port), "--nounixsocket")
	must(0, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	client := must(mongo.Connect(options.Client().ApplyURI(fmt.Sprint("mongodb://127.0.0.1:", port))))
	defer func() { _ = client.Disconnect(t.Context()) }()
	must(client.Database("salt").Collection("vm").InsertOne(t.Context(), bson.D{
		{Key: "_id", Value: 7}, {Key: "name", Value: "web1"}, {Key: "z", Value: bson.A{int64(1), 2.0, nil}}, {Key: "a", Value: bson.D{{Key: "b", Value: true}}},
	}))

	for config, want := range map[string]string{
		"{mongo.host: 127.0.0.1, mongo.port: %d, mongo.db: salt, ext_pillar: [mongo: {collection: vm, id_field: name, re_pattern: '\\..*'}]}": "{'_id': '7', 'name': 'web1', 'z': [1, 2.0, None], 'a': {'b': True}}",
		"{mongo.uri: 'mongodb://127.0.0.1:%d/salt', ext_pillar: [mongo: [vm, name, '\\..*', '', [a]]]}":                                       "{'_id': '7', 'a': {'b': True}}",
		"{mongo.host: '127.0.0.1:%d', mongo.db: salt, ext_pillar: [mongo: [vm, name, '\\..*', '', [a]]]}":                                     "{'_id': '7', 'a': {'b': True}}",
		"{mongo.host: 'mongodb://127.0.0.1:%d', mongo.db: salt, ext_pillar: [mongo: [vm, name, '\\..*', '', [a]]]}":                           "{'_id': '7', 'a': {'b': True}}",
		"{mongo.uri: 'mongodb://127.0.0.1:%d/salt', ext_pillar: [mongo: ]}":                                                                   "{}",
		"{mongo.uri: 'mongodb://no:body@127.0.0.1:%d/salt', ext_pillar: [mongo: ]}":                                                           "{'_errors': ['Failed to load ext_pillar mongo: Please see master log for details.']}",
	} {
		opts := must(yaml.Load(fmt.Sprintf(config, port))).(*value.Dict)
		c := must(pillar.New(pillar.Options{Opts: opts, Sources: map[string]pillar.SourceFactory{"mongo": New}}))
		if got := value.Repr(c.Compile(t.Context(), pillar.Request{ID: "web1.example.test"})); got != want {
			t.Errorf("%s: got %s", config, got)
		}
		must(0, c.Close())
	}
}
