package zeromq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/bufpool"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// maxClear bounds a request that is not encrypted, unless it is a job from this host.
	maxClear         = 64 << 10
	tooLargeForClear = "it is not encrypted, and has over 64 KiB: if it is a sign-in, name fewer autosign_grains"
	// oldestVersion is the first protocol with nonces and signed replies.
	oldestVersion = 2
)

// serveRequests answers one connection's requests, in turn.
func (b *Bridge) serveRequests(ctx context.Context, p *peer) error {
	defer p.release()
	p.conn.Reserve = func(n int) error { return b.budgets.forRequest(p, n) }
	for {
		frames, err := p.conn.Recv(b.rules.MaxRequestSize)
		if err != nil {
			if !hungUp(err) {
				b.warnings.Warn(b.log, "request "+p.address, whyClosed(err), "address", p.address, "error", err,
					"refused", loglimit.RefusedRequest)
			}
			return err
		}
		// All frames but the last are the envelope, which goes back as it came.
		body := &frames[len(frames)-1]
		if *body, err = b.answer(ctx, p, *body); err != nil {
			if !errors.Is(err, errGone) && ctx.Err() == nil {
				b.warnings.Warn(b.log, "unanswered", "left a request unanswered, for the minion to send again",
					"address", p.address, "error", err, "dropped", loglimit.DroppedRequest)
			}
			return err
		}
		if err := p.conn.Send(frames...); err != nil {
			return err
		}
		p.release()
		bufpool.Put(*body)
	}
}

func whyClosed(err error) string {
	switch {
	case errors.Is(err, errBudgetFull), errors.Is(err, errOverShare):
		return "closed a connection, for the minion to send again: run jobs with large returns in batches"
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "closed a connection on which a request stopped arriving: check the network to it"
	}
	return "closed a connection; max_request_size limits a request"
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EPIPE)
}

// refuse logs why a request failed a check, and returns Salt's reply to that.
func (b *Bridge) refuse(p *peer, id subject.MinionID, why string) wire.Raw {
	b.warnings.Warn(b.log, "refused "+p.address, "refused a request", "minion", id[:min(len(id), wire.MaxIDLength)],
		"address", p.address, "reason", why, "refused", loglimit.RefusedRequest)
	return wire.Marshal(wire.BadLoad)
}

func (b *Bridge) answer(ctx context.Context, p *peer, body []byte) (wire.Raw, error) {
	envelope, malformed := wire.Split(body)
	if malformed != nil {
		return b.refuse(p, "", malformed.Error()), nil
	}
	version, _ := envelope.Get("version").Int()
	tooOld := version < int64(max(oldestVersion, b.rules.MinimumAuthVersion))
	switch enc := envelope.Text("enc"); {
	case enc == "clear" && (len(body) <= maxClear || fromThisHost(p.socket)):
		return b.answerClear(ctx, p, envelope.Get("load"), tooOld)
	case enc == "clear":
		return b.refuse(p, "", tooLargeForClear), nil
	case enc != "aes":
		return b.refuse(p, "", "its enc is neither aes nor clear, so it is not from Salt"), nil
	case tooOld:
		return b.refuse(p, "", fmt.Sprintf("protocol version %d is below minimum_auth_version", version)), nil
	}
	open := b.open
	if version < wire.Version {
		fleet, err := b.currentFleetKey(ctx)
		if err != nil {
			return nil, err
		}
		open = func(envelope wire.Fields) (*request, error) { return b.openShared(envelope, fleet.Key) }
	}
	r, refusal := open(envelope)
	if mayBeStale(refusal) {
		id := envelope.Text("id")
		if r != nil { // protocol 2 names the minion only in the load
			id = r.load.Text("id")
		}
		if err := b.syncKey(ctx, id, false); err != nil {
			return nil, err
		}
		r, refusal = open(envelope)
	}
	switch {
	case errors.Is(refusal, wire.ErrWrongKey):
		// The minion has a key from before a takeover or a rotation, and will sign in.
		return wire.Marshal(wire.BadLoad), nil
	case refusal != nil:
		return b.refuse(p, envelope.Text("id"), refusal.Error()), nil
	}
	b.connections.trust(p)
	if r.session != nil {
		p.minion = r.session.id
		if err := b.proved(ctx, p, r.session); err != nil {
			return nil, err
		}
	}
	return b.dispatch(ctx, p, r)
}

func (b *Bridge) answerClear(ctx context.Context, p *peer, raw wire.Raw, tooOld bool) (wire.Raw, error) {
	load, malformed := wire.Split(raw)
	if malformed != nil {
		return b.refuse(p, "", malformed.Error()), nil
	}
	switch id, cmd := load.Text("id"), load.Text("cmd"); {
	case cmd == "publish":
		return b.publishLocal(ctx, p, raw)
	case len(raw) > maxClear:
		return b.refuse(p, id, tooLargeForClear), nil
	case tooOld:
		if cmd == "_auth" && wire.ValidID(id) {
			b.report(id, p, subject.OldProtocol, false)
		}
		return b.refuse(p, id, "its protocol is too old: upgrade the minion, or lower minimum_auth_version to 2"), nil
	case cmd == "_auth":
		return b.signIn(ctx, p, load)
	case cmd == "ping":
		return raw, nil
	default:
		// Salt's library sends runner, wheel and token requests here. Natron serves those through salt-api.
		b.warnings.Warn(b.log, "clear "+p.address, "refused a command that this port does not serve",
			"address", p.address, "cmd", cmd[:min(len(cmd), 40)], "refused", loglimit.RefusedRequest)
		return wire.Marshal(value.NewDict()), nil
	}
}

// request is a decrypted request.
type request struct {
	session *session // nil only for a file request of protocol 2, which names no minion
	key     *wire.Key
	load    wire.Fields // without tok and nonce
	nonce   string
	enc     wire.EncAlgo
	sig     wire.SigAlgo
}

func decrypt(envelope wire.Fields, key *wire.Key) (r *request, tok []byte, err error) {
	plain, err := key.Open("", envelope.Get("load").Bytes())
	if err != nil {
		return nil, nil, err
	}
	load, err := wire.Split(plain)
	if err != nil {
		return nil, nil, err
	}
	r = &request{
		key: key, load: load.Without("tok", "nonce"), nonce: load.Text("nonce"),
		enc: wire.EncAlgo(envelope.Text("enc_algo")), sig: wire.SigAlgo(envelope.Text("sig_algo")),
	}
	_, badEnc := r.enc.Hash()
	_, badSig := r.sig.Hash()
	return r, load.Get("tok").Bytes(), errors.Join(badEnc, badSig)
}

// open checks a request of protocol 3.
func (b *Bridge) open(envelope wire.Fields) (*request, error) {
	s, err := b.session(envelope.Text("id"))
	if err != nil {
		return nil, err
	}
	r, tok, err := decrypt(envelope, s.key)
	switch {
	case err != nil:
		return nil, err
	case r.load.Text("id") != s.id:
		return nil, errors.New("the id in its encrypted load differs from the id in its envelope")
	case !s.proves(tok):
		return nil, errors.New("its token was not made with the minion's key")
	}
	if ttl := b.rules.RequestTTL; ttl > 0 {
		sent, _ := r.load.Get("ts").Int()
		if age := time.Now().Unix() - sent; age > int64(ttl.Seconds()) {
			return nil, fmt.Errorf("it is %d s old, over request_server_ttl: check the minion's clock", age)
		}
	}
	r.session = s
	return r, nil
}

// openShared checks a request of protocol 2. It is under the fleet key and
// need not carry a token, so any accepted minion can pose as another.
func (b *Bridge) openShared(envelope wire.Fields, fleet *wire.Key) (*request, error) {
	r, tok, err := decrypt(envelope, fleet)
	if err != nil {
		return nil, err
	}
	if lane := b.lanes.of[subject.Command(r.load.Text("cmd"))]; !r.load.Has("id") &&
		(lane == b.lanes.files || lane == b.lanes.listings) {
		return r, nil
	}
	if r.session, err = b.session(r.load.Text("id")); err == nil && tok != nil && !r.session.proves(tok) {
		err = errors.New("its token was not made with the minion's key")
	}
	return r, err
}
