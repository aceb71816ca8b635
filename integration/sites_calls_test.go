package integration

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestASiteIsRunFromAbove(t *testing.T) {
	t.Parallel()
	const allowed = "syndic_allow: ['key.*', 'cache.*', 'pillar.show_*', mine.get, test.sleep, "
	top := startSite(t, "top", 1, "", nil)
	eu := startSite(t, "eu", 1, allowed+"test.arg]", top)
	ams, us := startSite(t, "ams", 1, allowed+"manage.present]", eu), startSite(t, "us", 1, "", top)
	harness.Write(t, ams.Dir, map[string]string{"pillar/top.sls": "base: {'*': [db]}", "pillar/db.sls": "password: hunter2"})
	for _, s := range []*site{top, ams, us} {
		web := join(t, s.Node, applies(simulate(s.Node, "web", "saltversion", "3008.2"), "key-hunter2", "disk"))
		send(t, web, "_mine", "data", map[string]any{"f": "mined"})
	}
	harness.Await(t, "the sites' minions", func() error {
		return top.Run("salt-run", "manage.present").Is(0, "web@ams", "web@top", "web@us")
	})

	top.Run("salt", "*", "state.apply")
	awaitReport(top.Node, "web@ams ams failed Salt 3008.2\nweb@top top failed Salt 3008.2\nweb@us us failed Salt 3008.2\n",
		"id site state version", "fleet")
	equal(t, "a change two levels down", reported(top.Node, "state", "changes", "*@ams"), "key-<pillar:password>\n")
	ams.Run("salt", "web", "state.apply", "more")
	awaitReport(top.Node, "2\n", "changes", "changes", "web@ams", "--by", "minion")

	top.Run("salt-run", "--site", "eu", "test.arg", "a", "fun=b", "--out=json", "--out-indent=-1").
		Prints(0, `{"args": ["a"], "kwargs": {"fun": "b"}}`+"\n")
	top.Run("salt-run", "--site", "us", "test.arg").Want(1, "the site us does not let the level above run test.arg", "syndic_allow")
	top.Run("salt-run", "--site", "ams", "test.arg").Want(1, "the site ams does not let")
	top.Run("salt-run", "--site", "ams", "manage.present").Want(1, "the site eu does not let")
	top.Run("salt-run", "--site", "top", "test.arg").Want(1, "own site")
	top.Run("salt-key", "--site", "nowhere").Want(1, `there is no site "nowhere"`)
	top.Run("salt-key", "--site", "us").Want(1, "syndic_allow")

	grains := top.Run("salt-run", "cache.grains", "web").Want(0, "web@ams:", "web@top:", "this leaves out 1 minion: the site us")
	equal(t, "the minions with grains", strings.Count(grains.Out, "saltversion"), 2)
	top.Run("salt-run", "cache.grains", "*@us").Want(1, "syndic_allow")
	top.Run("salt-run", "mine.get", "*@ams", "f,g", "--out=json", "--out-indent=-1").Prints(0, `{"f": {"web@ams": "mined"}}`+"\n")
	top.Run("salt-run", "pillar.show_pillar", "web@ams").Want(0, "hunter2")
	top.Run("salt-run", "pillar.show_top", "web@ams").Want(0, "- db")
	top.Run("salt-run", "pillar.show_pillar", "web@us").Want(1, "syndic_allow")
	if out := top.Run("natron", "events", "--all", "*salt/run/*").Want(0).Out; strings.Contains(out, "hunter2") {
		t.Errorf("a pillar is in the store: %s", out)
	}

	ams.Stop()
	ams.Configure("z", "auto_accept: False")
	ams.Start()
	if simulate(ams.Node, "new").SignIn(t.Context()) == nil {
		t.Fatal("the key was accepted unasked")
	}
	top.AwaitRun(1, "salt-key --site ams -a new", "natron", "why", "new")
	top.Run("salt-key", "-y", "-a", "new").Want(0, "does not match", "--site")
	top.AwaitRun(0, "Unaccepted Keys:\nnew\n", "salt-key", "--site", "ams", "-l", "un")
	equal(t, "the fingerprint", top.Run("salt-key", "--site", "ams", "-f", "new").Out, ams.Run("salt-key", "-f", "new").Out)
	top.Run("salt-key", "--site", "ams", "-y", "-a", "new").Want(0, "Key for minion new accepted.")
	top.Run("salt-key", "--site", "ams", "-y", "-d", "web").Want(0, "Key for minion web deleted.")
	ams.Run("salt-key", "-l", "acc").Prints(0, "Accepted Keys:\nnew\n")
	awaitReport(top.Node, "new never\n", "id state", "fleet", "*@ams")
	awaitReport(top.Node, "ams the level above delete web\nams the level above accept new\n", "site from what", "audit", "--kind", "key")

	waiting := watch(t, top.Command(t.Context(), "salt-run", "--site", "eu", "test.sleep", "600"))
	awaitReport(top.Node, "eu\n", "site", "audit", "--fun", "runner.test.sleep")
	eu.wan.Each((*harness.Proxy).Cut)
	waiting.await("the link to the site eu was lost")
	top.AwaitRun(1, "was not run: site eu unreachable", "salt-key", "--site", "ams")
	top.Run("natron", "why", "nobody").Want(1, "not asked", "site eu unreachable")
}
