package streams

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/busapi/store"
)

// connect returns a connection to a server without JetStream, in whose place a test answers.
func connect(t *testing.T) *nats.Conn {
	plain, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	if err != nil {
		t.Fatal(err)
	}
	plain.Start()
	t.Cleanup(plain.Shutdown)
	plain.ReadyForConnections(time.Minute)
	conn, err := nats.Connect("", nats.InProcessServer(plain))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

func TestAReadEndsWhereItsAnswerHasLostAMessage(t *testing.T) {
	conn := connect(t)
	_, err := conn.Subscribe("$JS.API.DIRECT.GET.STATE", func(m *nats.Msg) {
		for _, numbers := range [][2]string{{"0", "3"}, {"3", "5"}, {"6", "8"}} {
			_ = m.RespondMsg(&nats.Msg{Header: nats.Header{nats.JSLastSequence: {numbers[0]}, nats.JSSequence: {numbers[1]}}})
		}
		_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"204"}}})
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, shared := range []bool{false, true} {
		s := &Stream{disk: Disk{NATS: conn, Shared: shared}, name: store.StateStream}
		if records, err := s.Poll(t.Context(), 0); err != nil || len(records) != 2 || records[1].Seq != 5 {
			t.Errorf("shared %v: %+v, %v", shared, records, err)
		}
	}
}

// A master that starts beside a replica that lags must still read the deletion of a key.
func TestOnlyTheLeaderIsBelievedThatThereIsNoMore(t *testing.T) {
	conn := connect(t)
	header := base64.StdEncoding.EncodeToString([]byte("NATS/1.0\r\nNatron-Id: a-07\r\n\r\n"))
	_, replica := conn.Subscribe("$JS.API.DIRECT.GET.STATE", func(m *nats.Msg) {
		_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"404"}}})
	})
	_, leader := conn.Subscribe("$JS.API.STREAM.MSG.GET.STATE", func(m *nats.Msg) {
		_ = m.Respond(fmt.Appendf(nil, `{"message": {"subject": "key.web", "seq": 7, "hdrs": %q}}`, header))
	})
	s := &Stream{disk: Disk{NATS: conn, Shared: true}, name: store.StateStream}
	records, err := s.Read(t.Context(), store.Everything, 6)
	if err := errors.Join(replica, leader, err); err != nil || len(records) != 1 || records[0].Seq != 7 {
		t.Errorf("%+v, %v", records, err)
	}
}

func TestARecordSurvivesItsHeaders(t *testing.T) {
	r := store.Record{
		ID: store.RecordID{Boot: "site/a", N: 1 << 60}, Skips: 1<<60 - 1, Subject: "x", Sender: "a b\r\n", Data: []byte("d"),
		Time: -1, Tick: 2, Upper: "1 2", Born: store.Age{Measured: -time.Hour, Claimed: time.Second},
	}
	if got := RecordOf(r.Subject, headerOf(r), r.Data); !reflect.DeepEqual(got, r) {
		t.Errorf("%+v", got)
	}
}

// While a cluster has no leader, requests fail at once. One that is then lost must not be waited for any longer.
func TestQuickFailuresDoNotLengthenTheWaitForAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, tries := &Stream{disk: Disk{Shared: true}}, 0
		err := s.retry(t.Context(), func(ctx context.Context) error {
			switch tries++; {
			case tries <= 30:
				return nats.ErrNoResponders
			case tries == 31:
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
}
