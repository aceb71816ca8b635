package reactors

import (
	"fmt"
	"os/exec"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

// BenchmarkSinks reports a master's CPU time for returns of 2 kB that go to a database, as its job cache and with
// their events. The database's own time is not counted.
// The newest Salt in SALT_BINS takes part for PostgreSQL, if it has psycopg2.
func BenchmarkSinks(b *testing.B) {
	programs := []harness.Programs{harness.Natron(b)}
	if harness.HaveSalt() {
		programs = append(programs, harness.Newest(b))
	}
	for _, p := range programs {
		b.Run("postgres/"+p.Name, func(b *testing.B) {
			if p.Stock() && exec.Command(p.Dir+"/python", "-c", "import psycopg2").Run() != nil {
				b.Skip("Salt lacks psycopg2")
			}
			db, conn := startPostgres(b)
			_, err := conn.Exec(b.Context(), `CREATE TABLE jids (jid text PRIMARY KEY, load jsonb);
				CREATE TABLE salt_returns (fun text, jid text, return jsonb, id text, success text, full_ret jsonb, alter_time timestamptz DEFAULT now());
				CREATE TABLE salt_events (id bigserial, tag text, data jsonb, alter_time timestamptz DEFAULT now(), master_id text)`)
			harness.Check(b, err)
			db.options += "\nreturner.pgjsonb.user: salt\nreturner.pgjsonb.db: postgres\nreturner.pgjsonb.pass: 'it''s\\secret'"
			timeSink(b, p, db)
		})
	}
	b.Run("mongo/natron", func(b *testing.B) {
		db, _ := startMongo(b)
		timeSink(b, harness.Natron(b), db)
	})
}

func timeSink(b *testing.B, p harness.Programs, db database) {
	options := fmt.Sprintf("event_return: [%s]\nmaster_job_cache: %[1]s\n%s", db.returner, db.options)
	m := adopt(b, harness.NewMaster(b, p, options), nil).start()
	minion, result := m.simulate("web1", nil), value.NewDict()
	for i := range 40 {
		result.Set(fmt.Sprint("package-", i), value.NewDict("old", "", "new", "1.2.3-4+deb12u5"))
	}
	sent := 0
	for _, returns := range []int{100, 1000} {
		before := m.SettledCPU()
		for range returns {
			_, err := minion.Send(b.Context(), "_return", "jid", "req", "fun", "my.job", "arg", value.NewList(), "return", result, "success", true)
			harness.Check(b, err)
		}
		sent += returns
		harness.Await(b, "the rows", func() error {
			return same(db.count("salt_returns", "fun = 'my.job'", bson.M{"fun": "my.job"}), sent)
		})
		b.ReportMetric((m.SettledCPU()-before).Seconds()*1000, fmt.Sprint("ms-at-", returns))
	}
	b.ReportMetric(0, "ns/op")
}
