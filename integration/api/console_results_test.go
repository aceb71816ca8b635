package api

import (
	"errors"
	"html"
	"regexp"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

var htmlTag = regexp.MustCompile(`(?s)<svg.*?</svg>|<[^>]*>`)

// consoleReader logs in, and returns a function that waits until the text of a page has all the parts.
func (s *site) consoleReader(user string) func(path string, parts ...string) {
	cookie := s.consoleLogin(user)
	return func(path string, parts ...string) {
		s.T.Helper()
		harness.Await(s.T, "the page "+path, func() error {
			text := htmlTag.ReplaceAllString(s.do("GET", "/console"+path, "", "Cookie", cookie).body, " ")
			return harness.Holds(strings.Join(strings.Fields(html.UnescapeString(text)), " "), parts...)
		})
	}
}

func TestConsoleShowsADryRunWithPendingStatesAsDrift(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"", "job_done_events: False\n", "job_cache: False\n"} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			s := startSite(t, users+"    ann: [{'small': ['.*']}]\n"+options, "")
			// The store keeps each of these sizes in another way.
			for id, size := range map[string]int{"small": 1, "medium": 4 << 10, "large": 800 << 10} {
				s.running(id, func(*value.Dict) any { return stateOf("motd", nil, strings.Repeat("x", size)) })
			}
			s.running("tidy", func(*value.Dict) any { return stateOf("motd", true, "fine") })
			s.AwaitPing("small", "medium", "large", "tidy")
			shows := s.consoleReader("admin")
			job := "/jobs/" + s.Run("salt", "--show-jid", "*", "state.apply", "test=True").JID()
			shows("/jobs", "state.apply test=True * drift 1 ok, 3 drift")
			shows(job, "state.apply drift", "3 drift 1 ok", "large drift", "small drift 1 state, 1 pending", "tidy ok")
			shows(job+"/minions/large", "large drift", "pending motd")

			s.Run("salt", "-b", "2", "*", "state.sls", "motd", "test=True")
			shows("/rollouts", "state.sls motd test=True * drift")
			s.consoleReader("ann")("/rollouts", "state.sls motd test=True small drift 1 drift")

			harness.Write(t, s.Dir, map[string]string{"states/deploy.sls": "drain: {salt.function: [name: test.ping, tgt: tidy]}"})
			s.Run("salt-run", "state.orchestrate", "deploy", "test=True")
			shows("/rollouts", "runner.state.orchestrate deploy test=True drift")
		})
	}
}

func TestConsoleEndsWhatAKilledMasterLeft(t *testing.T) {
	t.Parallel()
	for options, want := range map[string]struct{ runner, why, minion string }{
		"":                   {"incomplete", "The master that ran it has stopped", "web1 failed out of paper"},
		"job_cache: False\n": {"unknown", "job_cache is off", "web1 failed job_cache is off"},
	} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			s := startSite(t, users+options, "")
			s.running("web1", func(*value.Dict) any { return errors.New("out of paper") })
			s.AwaitPing("web1")
			shows := s.consoleReader("admin")
			job := "/jobs/" + s.Run("salt", "--show-jid", "web1", "cups.print").JID()
			runner := "/jobs/" + s.Run("salt-run", "--async", "test.sleep", "600").JID()
			shows("/jobs", "runner.test.sleep 600 open", "cups.print web1 failed")
			s.Kill()
			s.Start()
			shows("/jobs", "runner.test.sleep 600 "+want.runner)
			shows(runner, "runner.test.sleep "+want.runner, want.why)
			shows(job, want.minion)
		})
	}
}

func TestConsoleEndsJobsThatHaveNoDoneEvent(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"job_done_events: False\ntimeout: 1\n", "")
	release := make(chan struct{})
	s.running("web1", func(*value.Dict) any {
		select {
		case <-release:
		case <-t.Context().Done():
		}
		return "printed"
	})
	s.AwaitPing("web1")
	shows := s.consoleReader("admin")
	job := "/jobs/" + s.Run("salt", "--async", "web1", "cups.print").JID()
	shows("/jobs", "cups.print web1 unknown 1 unknown")
	shows(job, "web1 unknown job_done_events is off", "Stop…")
	close(release)
	shows("/jobs", "cups.print web1 succeeded 1 ok")
}

func TestConsoleWaitsForEachHostOfAClonedID(t *testing.T) {
	t.Parallel()
	s := startSite(t, users, "")
	web := s.running("web1", func(*value.Dict) any { return "first host" })
	clone := web.Twin(s.Address + ":" + harness.RetPort)
	release := make(chan struct{})
	clone.Run = func(*value.Dict) any {
		select {
		case <-release:
		case <-t.Context().Done():
		}
		return stateOf("motd", nil, "would change")
	}
	s.subscribe(clone)
	awaitEvent(s.Node, "natron/minion/web1/cloned")
	s.AwaitRun(0, "2 hosts share", "natron", "why", "web1")
	shows := s.consoleReader("admin")
	job := "/jobs/" + s.Run("salt", "--async", "web1", "state.apply").JID()
	shows(job, "web1 waiting first host 2 hosts share the id")
	close(release)
	shows(job, "state.apply drift", "web1 drift first host 1 state, 1 pending 2 hosts share the id")
}

func TestConsoleTakesNoJobOnMinionsForARunner(t *testing.T) {
	t.Parallel()
	s := startSite(t, users, "")
	s.minion("web1")
	s.AwaitPing("web1")
	s.Run("salt", "web1", "runner.cmd")
	s.Run("salt", "web1", "runner.state.orchestrate")
	shows := s.consoleReader("admin")
	shows("/jobs", "runner.cmd web1 succeeded 1 ok")
	shows("/rollouts", "No rollouts to show")
}
