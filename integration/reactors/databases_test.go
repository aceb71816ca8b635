package reactors

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// database is a real server behind a link that a test can cut.
type database struct {
	returner string
	options  string // for a master that reaches it through link
	link     *harness.Proxy
	// count takes a table or collection in PostgreSQL's terms, with a condition for each of the two.
	count func(table, where string, filter bson.M) int
	// refuse makes the database turn down the events with the tag refused.
	refuse func()
}

func serve(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	harness.Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGQUIT) // which has PostgreSQL free its shared memory
		defer time.AfterFunc(time.Second, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }).Stop()
		_ = cmd.Wait()
	})
}

func startMongo(t testing.TB) (database, *mongo.Database) {
	harness.Need(t, "mongod")
	host, front := harness.Address(), harness.Address()
	serve(t, exec.Command("mongod", "--dbpath", t.TempDir(), "--bind_ip", host, "--port", "17017", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"))
	client, err := mongo.Connect(options.Client().SetHosts([]string{host + ":17017"}).SetServerSelectionTimeout(harness.Patience))
	harness.Check(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	db := client.Database("salt")
	return database{
		returner: "mongo", options: "mongo.host: " + front + "\nmongo.port: 17017\nmongo.db: salt\nmongo.indexes: True", link: harness.NewProxy(t, front+":17017", host+":17017"),
		count: func(table, _ string, filter bson.M) int {
			collection := map[string]string{"jids": "jobs", "salt_returns": "saltReturns", "salt_events": "events"}[table]
			n, err := db.Collection(collection).CountDocuments(t.Context(), filter)
			harness.Check(t, err)
			return int(n)
		},
		refuse: func() {
			harness.Check(t, db.CreateCollection(t.Context(), "events", options.CreateCollection().SetValidator(bson.M{"tag": bson.M{"$ne": "refused"}})))
		},
	}, db
}

// postgresProgram also looks where Debian keeps the server's programs.
func postgresProgram(t testing.TB, name string) string {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name); len(found) > 0 {
		return found[len(found)-1]
	}
	harness.Need(t, name)
	return name
}

func startPostgres(t testing.TB) (database, *pgx.Conn) {
	initdb, postgres := postgresProgram(t, "initdb"), postgresProgram(t, "postgres")
	dir, err := os.MkdirTemp("", "pg") //nolint:usetesting // another user must reach it
	harness.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	var owner *syscall.Credential
	if os.Geteuid() == 0 { // the server refuses to run as root
		nobody, err := user.Lookup("nobody")
		harness.Check(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		harness.Check(t, os.Chown(dir, uid, gid))
	}
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, append(args, "-D", dir+"/data")...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
		return cmd
	}
	harness.Write(t, dir, map[string]string{"password": `it's\secret`})
	if out, err := command(initdb, "-U", "salt", "-A", "scram-sha-256", "--pwfile", dir+"/password", "-E", "UTF8", "--locale", "C", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	harness.Write(t, dir, map[string]string{"data/pg_hba.conf": "host all all 127.0.0.0/8 scram-sha-256\n"})
	host, front := harness.Address(), harness.Address()
	serve(t, command(postgres, "-h", host, "-p", "15432", "-k", "", "-F"))
	var conn *pgx.Conn
	harness.Await(t, "PostgreSQL", func() error {
		conn, err = pgx.Connect(t.Context(), "postgres://salt:it's%5Csecret@"+host+":15432/postgres")
		return err
	})
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return database{
		returner: "pgjsonb", link: harness.NewProxy(t, front+":15432", host+":15432"),
		options: fmt.Sprintf("returner.pgjsonb.host: %s\nreturner.pgjsonb.port: 15432\nreturner.pgjsonb: {db: postgres, pass: 'it''s\\secret'}", front),
		count: func(table, where string, _ bson.M) (n int) {
			var exists bool
			if harness.Check(t, conn.QueryRow(t.Context(), "SELECT to_regclass($1) IS NOT NULL", table).Scan(&exists)); exists {
				harness.Check(t, conn.QueryRow(t.Context(), "SELECT count(*) FROM "+table+" WHERE "+where).Scan(&n))
			}
			return n
		},
		refuse: func() { // an operator's own table, with the widths of Salt's manual
			_, err := conn.Exec(t.Context(), `CREATE TABLE salt_events (id bigserial, tag varchar(255) NOT NULL CHECK (tag <> 'refused'), data jsonb NOT NULL,
				alter_time timestamptz DEFAULT now(), master_id varchar(255) NOT NULL)`)
			harness.Check(t, err)
		},
	}, conn
}
