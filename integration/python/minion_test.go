package python

import (
	"os"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestNativeMinion(t *testing.T) {
	withEachSalt(t, func(t *testing.T, python string) {
		m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True\nevent_return: rawfile_json\nrawfile_json.filename: @DIR@/events")
		layOut(t, m, "minion")
		m.Start()
		minion := harness.NewMinion(t, harness.Natron(t), "web1", "python_host: "+python, m).Start()
		m.AwaitPing("web1")

		m.Run("salt", "web1", "state.apply", "test=True").Want(0, "would count")
		if _, err := os.Stat(minion.Path("copy")); err == nil {
			t.Error("a dry run has written a file")
		}
		m.Run("salt", "web1", "state.apply").Want(0, "count 1 after 0 of 9", "restarted:", "onlyif condition is false",
			"hello, py of r-Linux, in None", "Succeeded: 9 (changed=6)")
		awaitText(t, minion.Path("copy"), "hello r-Linux")
		awaitText(t, minion.Path("page"), "made by py")
		m.Run("salt", "web1", "state.apply").Want(0, "count 2 after 2 of 9", "Succeeded: 9\n")
		m.Run("salt", "web1", "state.apply", "objects").Want(0, "from_objects")

		m.Run("salt", "web1", "state.apply", "missing").Want(1, "No state of this run was applied")
		if _, err := os.Stat(minion.Path("never")); err == nil {
			t.Error("a tree was half applied")
		}

		m.Run("salt", "web1", "acme.greet", "ann", "--return=journal").Want(0, "hello, ann of r-Linux, in acme.greet")
		awaitText(t, minion.Path("journal"), "web1 acme.greet hello, ann")
		m.Run("salt", "web1", "schedule.add", "echo", "function=test.echo", "job_args=[timed]", "hours=1", "returner=journal").Want(0)
		awaitText(t, minion.Path("journal"), "web1 test.echo timed")
		m.Run("salt", "web1", "acme.fetch", "--out=json").Want(0, `"welcome\nhello"`)
		m.Run("salt", "web1", "sys.doc", "acme.greet").Want(0, "Greet somebody.")
		m.Run("salt", "web1", "beacons.add", "pulse", "[{word: beat}]").Want(0)
		awaitText(t, m.Path("events"), "test/fetched", "salt/beacon/web1/pulse/beat2")

		twin := "#!/bin/sh\n" + `echo '{"functions": {"greet": ""}, "return": "from the program"}'`
		harness.Write(t, m.Dir, map[string]string{
			"states/_modules/twin": twin, "states/_modules/twin.py": "def greet():\n    return 'from Python'\n",
		})
		m.Run("salt", "web1", "saltutil.sync_modules").Want(0)
		m.Run("salt", "web1", "twin.greet").Want(0, "from the program")

		minion.Run("salt-call", "--local", "--file-root", m.Path("states"), "--pillar-root", m.Path("pillar"), "acme.fetch").
			Want(0, "welcome", "hello")
	})
}
