package reactors

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestMongoSink(t *testing.T) {
	t.Parallel()
	db, _ := startMongo(t)
	m := exerciseSink(t, db)
	for name, filter := range map[string]bson.M{
		"a dotted key, as Salt writes it": {"return.nginx-conf": "dotted", "full_ret.return.nginx-conf": "dotted"},
		"two keys that Salt would merge":  {"return.a-b": 2, "return.a%2eb": 1},
		"a NUL in a key and in a value":   {"return.nul%00key": "a\x00b"},
	} {
		equal(t, name, db.count("salt_returns", "", filter), 2)
	}
	equal(t, "a job's escaped key", db.count("jids", "", bson.M{"arg.0.x%2ey": 1}), 2)
	m.fire("keep/huge", "text", strings.Repeat("x", 17<<20))
	m.fire("keep/after")
	m.await("natron/sink/refused", `"tag":"keep/huge"`, "over MongoDB's limit")
	harness.Await(t, "the next event", func() error { return same(db.count("salt_events", "", bson.M{"tag": "keep/after"}), 1) })
}

func TestPostgresSink(t *testing.T) {
	t.Parallel()
	db, conn := startPostgres(t)
	db.options += "\narchive_jobs: True"
	m := exerciseSink(t, db)
	equal(t, "escaped returns", db.count("salt_returns", `return->>'nul\x00key' = 'a\x00b' AND return->>'path' = 'c:\u0000' AND success = 'true'`, nil), 2)

	// As under Salt, rows older than keep_jobs_seconds leave the tables.
	_, err := conn.Exec(t.Context(), `UPDATE salt_returns SET alter_time = now() - interval '2 days' WHERE fun = 'my.job';
		INSERT INTO salt_events (tag, data, alter_time, master_id) SELECT 'old', '{}', now() - interval '2 days', 'm' FROM generate_series(0, 50000)`)
	harness.Check(t, err)
	m.Stop()
	m.start()
	harness.Await(t, "the archive", func() error {
		return same([3]int{db.count("salt_returns_archive", "true", nil), db.count("jids_archive", "true", nil), db.count("salt_returns", "fun = 'my.job'", nil)}, [3]int{2, 2, 0})
	})
	harness.Await(t, "more events than one statement moves", func() error { return same(db.count("salt_events_archive", "true", nil), 50_001) })
	equal(t, "old and new events", [2]int{db.count("salt_events", "tag = 'old'", nil), db.count("salt_events", "tag = 'keep/it'", nil)}, [2]int{0, 1203})
}

func TestPostgresSinkInAnotherEncoding(t *testing.T) {
	t.Parallel()
	db, conn := startPostgres(t)
	_, err := conn.Exec(t.Context(), `CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0`)
	harness.Check(t, err)
	m := newMaster(t, "event_return: pgjsonb\nevent_return_whitelist: ['keep/*']\n"+strings.Replace(db.options, "db: postgres", "db: latin", 1), nil).start()
	m.fire("keep/é")
	m.fire("keep/€")
	m.await("natron/sink/refused", "has no equivalent in encoding")
	settings := conn.Config()
	settings.Database = "latin"
	latin, err := pgx.ConnectConfig(t.Context(), settings)
	harness.Check(t, err)
	defer latin.Close(t.Context())
	var letters int
	harness.Check(t, latin.QueryRow(t.Context(), `SELECT length(tag) FROM salt_events`).Scan(&letters))
	equal(t, "the letters of the stored tag", letters, 6)
}

func TestPastTheRefusedRecordsThatAreKept(t *testing.T) {
	t.Parallel()
	db, _ := startPostgres(t)
	db.refuse()
	m := adopt(t, harness.NewMaster(t, harness.Capped(t), "event_return: pgjsonb\nevent_return_whitelist: [refused]\n"+db.options), nil).start()
	dir, earlier := m.Path("cache/natron-refused"), map[string]string{}
	for i := range 1000 {
		earlier[fmt.Sprintf("1999-%03d.json", i)] = "{}"
	}
	harness.Write(t, dir, earlier)
	refuseOne := func(number, kept int, oldest string) {
		m.fire("refused")
		harness.Await(t, "the refusal", func() error { return same(len(m.stored("natron/sink/refused")), number) })
		files, err := os.ReadDir(dir)
		harness.Check(t, err)
		equal(t, "records kept", len(files), kept)
		equal(t, "the oldest", files[0].Name(), oldest)
	}
	refuseOne(1, 1000, "1999-001.json")
	harness.Check(t, os.Truncate(filepath.Join(dir, "1999-998.json"), 1<<30))
	refuseOne(2, 3, "1999-999.json")
}

// A master whose host dies closes no connection, and PostgreSQL takes hours to notice. The master that takes over writes the same keys.
func TestASilentMasterHoldsNoLockInPostgres(t *testing.T) {
	t.Parallel()
	db, conn := startPostgres(t)
	m := newMaster(t, "event_return: pgjsonb\nevent_return_whitelist: ['keep/*']\n"+db.options, nil).start()
	m.fire("keep/first")
	harness.Await(t, "the first row", func() error { return same(db.count("salt_events", "true", nil), 1) })
	_, err := conn.Exec(t.Context(), `BEGIN; LOCK salt_events`)
	harness.Check(t, err)
	m.fire("keep/second")
	harness.Await(t, "the write to be under way", func() error { return same(db.count("pg_locks", "NOT granted", nil), 1) })
	db.link.Stall()
	defer db.link.Heal()
	_, err = conn.Exec(t.Context(), `COMMIT`)
	harness.Check(t, err)
	harness.Await(t, "the write to end by itself", func() error {
		return same([2]int{db.count("salt_events", "true", nil), db.count("pg_locks", "locktype = 'transactionid'", nil)}, [2]int{2, 0})
	})

	// A sequence at its end would refuse every record, so they wait for it.
	db.link.Heal()
	_, err = conn.Exec(t.Context(), `ALTER SEQUENCE salt_events_id_seq MAXVALUE 2`)
	harness.Check(t, err)
	m.fire("keep/third")
	harness.Await(t, "the trouble to show", func() error { return harness.Holds(m.backlog("event_return pgjsonb").Trouble, "2200H") })
	_, err = conn.Exec(t.Context(), `ALTER SEQUENCE salt_events_id_seq NO MAXVALUE`)
	harness.Check(t, err)
	harness.Await(t, "the third row", func() error { return same(db.count("salt_events", "true", nil), 3) })
}

func TestMongoSinkPassesWhatAnIndexRefuses(t *testing.T) {
	t.Parallel()
	db, salt := startMongo(t)
	_, err := salt.Collection("events").Indexes().CreateMany(t.Context(), []mongo.IndexModel{
		{Keys: bson.D{{Key: "data.a", Value: 1}, {Key: "data.b", Value: 1}}}, {Keys: bson.M{"data.hashed": "hashed"}}, {Keys: bson.M{"data.list.0": 1}},
		{Keys: bson.D{{Key: "data.group", Value: 1}, {Key: "$**", Value: "text"}}},
		{Keys: bson.M{"tag": 1}, Options: options.Index().SetName("by_tag")}, // which mongo.indexes asks for under another name
	})
	harness.Check(t, err)
	m := newMaster(t, "event_return: mongo\nevent_return_whitelist: ['keep/*']\n"+db.options, nil).start()
	refused := map[string][]any{
		"parallel": {"a", []int{1, 2}, "b", []int{1, 2}}, "hashed": {"hashed", []int{1}}, "ambiguous": {"list", []map[string]int{{"0": 1}}},
		"language": {"language", "python"}, "languages": {"language", []string{"en"}}, "prefix": {"group", []int{1, 2}},
	}
	for name, data := range refused {
		m.fire("keep/"+name, data...)
	}
	m.fire("keep/after", "$set", 1, "a.b", 2, "", 3)
	harness.Await(t, "the next event", func() error {
		if trouble := m.backlog("event_return mongo").Trouble; trouble != "" {
			t.Fatal(trouble)
		}
		return same(db.count("salt_events", "", bson.M{"tag": "keep/after"}), 1)
	})
	for name := range refused {
		m.await("natron/sink/refused", `"tag":"keep/`+name+`"`)
	}
}

// exerciseSink has a pair of masters write through an outage of the database and the death of one of them, and returns the survivor.
func exerciseSink(t *testing.T, db database) master {
	db.refuse()
	a, b := newPair(t, fmt.Sprintf("event_return: [%s]\nmaster_job_cache: %[1]s\nevent_return_whitelist: ['keep/*', refused]\nevent_return_blacklist: [keep/not]\n%s", db.returner, db.options), nil)
	startAll(a, b)
	minion := a.simulate("web1", func(*value.Dict) any {
		return value.NewDict("nginx.conf", "dotted", "a.b", 1, "a-b", 2, "nul\x00key", "a\x00b", "path", `c:\u0000`, "bytes", value.Bytes("\xff"))
	})
	a.AwaitConnected(1)
	events := func() int { return db.count("salt_events", "tag = 'keep/it'", bson.M{"tag": "keep/it"}) }
	returns := func() int {
		return db.count("salt_returns", "id = 'web1' AND fun = 'my.job' AND full_ret->>'jid' = jid", bson.M{"minion": "web1", "fun": "my.job"})
	}
	a.Run("salt", "web1", "my.job", "{x.y: 1}").Want(0)
	for _, tag := range []string{"keep/not", "other", "keep/it", "refused", "keep/it"} {
		a.fire(tag, "secret", "s3cret")
	}
	harness.Await(t, "the first rows", func() error { return same([2]int{events(), returns()}, [2]int{2, 1}) })
	holds(t, string(a.await("natron/sink/refused", `"tag":"refused"`).Data), "natron-refused")
	aside, _ := filepath.Glob(a.Path("cache/natron-refused/*.json"))
	holds(t, harness.Read(t, aside[0]), `"reason":"`, "s3cret")

	db.link.Cut()
	a.Run("salt", "web1", "my.job", "{x.y: 1}").Want(0)
	sendEvents(t, minion, numbered("keep/it", 0, 1200))
	a.fire("keep/it")
	harness.Await(t, "the trouble to show", func() error {
		b := a.backlog("event_return " + db.returner)
		return same(b.Trouble != "" && b.UnderWay > 0, true)
	})
	harness.Await(t, "the other master's copy", func() error { return same(len(b.stored("keep/it")), 1203) })
	a.Kill()
	db.link.Heal()
	harness.Await(t, "all rows", func() error { return same([2]int{events(), returns()}, [2]int{1203, 2}) })
	startAll(a)
	a.awaitIdle("event_return " + db.returner)
	a.awaitIdle("master_job_cache " + db.returner)
	equal(t, "events, returns and all rows", [3]int{events(), returns(), db.count("salt_events", "true", bson.M{})}, [3]int{1203, 2, 1203})
	equal(t, "jobs", db.count("jids", "load->>'fun' = 'my.job' AND load->>'tgt' = 'web1'", bson.M{"fun": "my.job", "tgt": "web1"}), 2)
	if db.count("salt_returns", "fun = 'runner.manage.present' AND return->'return' = '[\"web1\"]'", bson.M{"fun": "runner.manage.present", "return.return": "web1"}) == 0 {
		t.Error("a runner's result is missing")
	}
	if log := a.Log() + b.Log(); strings.Contains(log, "secret") || strings.Contains(log, "s3cret") {
		t.Errorf("a secret is in the log:\n%s", log)
	}
	return b
}

func TestFileSink(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "event_return: rawfile_json\nevent_return_whitelist: 'keep/*'\nrawfile_json.filename: @DIR@/log/events", map[string]string{"log": "in the way"}).start()
	minion := m.simulate("web1", nil)
	m.fire("keep/first", "text", "é\n")
	harness.Await(t, "the trouble to show", func() error { return harness.Holds(m.backlog("event_return rawfile_json").Trouble, "not a directory") })
	harness.Check(t, os.Remove(m.Path("log")))
	harness.Await(t, "a line", func() error {
		return harness.Holds(m.read("log/events"), `{"data": {"text": "é\n", "_stamp": "`, `"}, "tag": "keep/first"}`+"\n")
	})
	for round := range 3 { // each kill falls between a write and the saving of the progress
		sendEvents(t, minion, numbered("keep/it", 1000*round, 1000*(round+1)))
		harness.Await(t, "the round's first line", func() error { return harness.Holds(m.read("log/events"), fmt.Sprintf(`"n": %d,`, 1000*round)) })
		m.Kill()
		m.start()
	}
	// Just after a start the backlog can read as empty, so the last event is waited for first.
	harness.Await(t, "the last line", func() error { return harness.Holds(m.read("log/events"), `"n": 2999,`) })
	m.awaitIdle("event_return rawfile_json")
	equal(t, "whole lines", strings.Count(m.read("log/events"), `"tag": "keep/it"}`+"\n"), 3000)
}
