package zeromq

import (
	"testing"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestAConnectionWhoseKeyHasYetToComeIsProbedAgain(t *testing.T) {
	b, s := &Bridge{}, &subscriber{token: subject.NewQuietToken()}
	b.subscribers.init()
	b.subscribers.subscribe(s, "")
	jid := subject.QuietJID(subject.QuietProbe, rpc.BootID(rpc.RandomHex(rpc.BootIDBytes)), s.token)
	b.probed(subject.Answer{JID: jid, Minion: "web"})
	if !b.subscribers.unidentified[s] || !s.joined || len(s.names) > 0 {
		t.Errorf("unidentified: %v, to be probed: %v, names: %v", b.subscribers.unidentified[s], s.joined, s.names)
	}
}
