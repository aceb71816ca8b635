package reactors

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// outlast fires events while the database has a fault, and wants all of them stored once it is mended.
func outlast(t *testing.T, m master, db database, tag, trouble string, mend func()) {
	t.Helper()
	for range 3 {
		m.fire(tag)
	}
	harness.Await(t, tag+" to wait", func() error {
		equal(t, "records set aside", len(m.stored("natron/sink/refused")), 0)
		return harness.Holds(m.backlog("event_return "+db.returner).Trouble, trouble)
	})
	mend()
	harness.Await(t, "the rows of "+tag, func() error {
		return same(db.count("salt_events", "tag = '"+tag+"'", bson.M{"tag": tag}), 3)
	})
	m.awaitIdle("event_return " + db.returner)
	equal(t, "probes left behind", db.count("salt_events", "tag = 'natron-probe'", bson.M{"tag": "natron-probe"}), 0)
}

func TestRecordsOutlastAFaultOfPostgres(t *testing.T) {
	t.Parallel()
	db, conn := startPostgres(t)
	run := func(statements string) {
		_, err := conn.Exec(t.Context(), statements)
		harness.Check(t, err)
	}
	run(`CREATE TABLE salt_events (id bigserial, tag text, data jsonb, alter_time timestamptz, master_id text)
			PARTITION BY RANGE (alter_time);
		CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE USING ERRCODE = TG_ARGV[0]; END $$`)
	m := newMaster(t, "event_return: pgjsonb\nevent_return_whitelist: ['keep/*']\n"+db.options, nil).start()
	const dropTrigger = "DROP TRIGGER t ON part"
	for _, c := range []struct{ name, fault, trouble, remedy string }{
		{"partition", "", "no partition", "CREATE TABLE part PARTITION OF salt_events DEFAULT"},
		// The stop before a wraparound has this code, and so has a row that is too large for an index.
		{"wraparound", "CREATE TRIGGER t BEFORE INSERT ON part FOR EACH ROW EXECUTE FUNCTION stop('54000')", "54000", dropTrigger},
		{"deferred", `CREATE CONSTRAINT TRIGGER t AFTER INSERT ON part INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION stop('P0001')`, "P0001", dropTrigger},
		{"column", "ALTER TABLE salt_events ADD x int NOT NULL DEFAULT 0; ALTER TABLE salt_events ALTER x DROP DEFAULT", "23502",
			"ALTER TABLE salt_events DROP x"},
		// After a restore, a sequence may be behind the ids, of which some are free.
		{"sequence", `CREATE UNIQUE INDEX ON part (id); SELECT setval('salt_events_id_seq', 999);
			INSERT INTO salt_events (id) SELECT generate_series(1000, 9000) EXCEPT SELECT generate_series(1001, 9000, 3)`,
			"database", "SELECT setval('salt_events_id_seq', 10000)"},
	} {
		run(c.fault)
		outlast(t, m, db, "keep/"+c.name, c.trouble, func() { run(c.remedy) })
	}

	// A table that takes only some tags turns the made-up probe down too, but not a copy of a row that it took.
	run("ALTER TABLE salt_events ADD CHECK (tag LIKE 'keep/s%') NOT VALID")
	m.fire("keep/other")
	m.await("natron/sink/refused", `"tag":"keep/other"`)
	equal(t, "rows of the last tag", db.count("salt_events", "tag = 'keep/sequence'", nil), 3)
}

func TestRecordsOutlastAFaultOfMongo(t *testing.T) {
	t.Parallel()
	db, salt := startMongo(t)
	ctx := t.Context()
	events := salt.Collection("events")
	validator := options.CreateCollection().SetValidator(bson.M{"owner": bson.M{"$exists": true}})
	harness.Check(t, salt.CreateCollection(ctx, "events", validator))
	m := newMaster(t, "event_return: mongo\nevent_return_whitelist: ['keep/*']\n"+db.options, nil).start()
	drop := func() { harness.Check(t, events.Drop(ctx)) }
	outlast(t, m, db, "keep/validator", "failed validation", drop)

	drop()
	_, err := events.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.M{"x": 1}, Options: options.Index().SetUnique(true)})
	harness.Check(t, err)
	_, err = events.InsertOne(ctx, bson.M{})
	harness.Check(t, err)
	outlast(t, m, db, "keep/index", "duplicate key", drop)

	drop()
	series := options.CreateCollection().SetTimeSeriesOptions(options.TimeSeries().SetTimeField("at"))
	harness.Check(t, salt.CreateCollection(ctx, "events", series))
	outlast(t, m, db, "keep/series", "must be present", drop)
}
