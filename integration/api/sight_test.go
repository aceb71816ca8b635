package api

import (
	"testing"
)

func TestAUserIsToldWhatTheirGrantsHide(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"    none: []\n    narrow: [test.ping]\n", "")
	s.get(s.login("none"), "/events").want(401, "every event is hidden")
	s.listen(s.login("narrow")).await(": your grants show only your own jobs")
	s.Run("salt-run", "-a", "sharedsecret", "--username", "none", "--password", secret, "state.event").Want(1, "every event is hidden")
}
