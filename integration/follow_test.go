package integration

import (
	"bufio"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestAFollowerWhoseMasterStopsIsToldHowToGoOn(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	mark(m, "first")
	var complaint strings.Builder
	follower := m.Command(t.Context(), "natron", "events", "--all", "--follow", "mark/*")
	follower.Stderr = &complaint
	out, err := follower.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, follower.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	harness.Check(t, err)
	position := strings.Fields(line)[1]

	m.Stop()
	equal(t, "the follower fails", follower.Wait() != nil, true)
	harness.Check(t, harness.Holds(complaint.String(), "give --after "+position))
	equal(t, "it speaks of a context", strings.Contains(complaint.String(), "context"), false)
	mark(m.Start(), "second")
	rest := m.Run("natron", "events", "--after", position, "mark/*").Want(0, "mark/second")
	equal(t, "the events after that", strings.Count(rest.Out, "\n"), 1)
}
