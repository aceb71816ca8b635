package zeromq

import (
	"context"
	"errors"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

var errGone = errors.New("the sender has hung up")

// withRSA runs work when a core is free for it, unless p has hung up by then.
func (b *Bridge) withRSA(ctx context.Context, p *peer, work func() error) error {
	if err := b.rsa.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.rsa.Release(1)
	if p.conn.Gone() {
		return errGone
	}
	return work()
}

// signIn is one _auth request.
type signIn struct {
	id    subject.MinionID
	nonce wire.Raw
	token []byte
	enc   wire.EncAlgo
	sig   wire.SigAlgo
}

func unsigned(ret string) wire.Raw {
	return wire.Marshal(value.NewDict("enc", "clear", "load", value.NewDict("ret", ret)))
}

func (b *Bridge) signIn(ctx context.Context, p *peer, load wire.Fields) (reply wire.Raw, err error) {
	in := signIn{
		id: load.Text("id"), nonce: load.Get("nonce"), token: load.Get("token").Bytes(),
		enc: wire.EncAlgo(load.Text("enc_algo")), sig: wire.SigAlgo(load.Text("sig_algo")),
	}
	if _, unknown := in.sig.Hash(); unknown != nil {
		b.warnings.Warn(b.log, "algorithm", "refused a sign-in", "address", p.address, "error", unknown,
			"refused", loglimit.RefusedSignIn)
		return unsigned("bad sig algo"), nil
	}
	if _, unknown := in.enc.Hash(); unknown != nil {
		b.warnings.Warn(b.log, "algorithm", "refused a sign-in", "address", p.address, "error", unknown,
			"refused", loglimit.RefusedSignIn)
		return unsigned("bad enc algo"), nil
	}
	if !load.Get("id").IsText() || !load.Get("pub").IsText() || !in.nonce.IsText() {
		return b.refuse(p, "", "a sign-in lacks id, pub or nonce"), nil
	}
	verdict := subject.SignInVerdict{Act: subject.ActReject}
	if !wire.ValidID(in.id) {
		b.warnings.Warn(b.log, "id "+p.address,
			"refused a sign-in: give the minion an id of 1 to 255 bytes of UTF-8, without slashes",
			"address", p.address, "refused", loglimit.RefusedSignIn)
	} else if public, bad := wire.ParsePublicKey(load.Text("pub")); bad != nil {
		b.warnings.Warn(b.log, "key "+p.address, "refused a sign-in: make a new key on the minion", "minion", in.id,
			"address", p.address, "error", bad, "refused", loglimit.RefusedSignIn)
	} else if verdict, err = subject.SignIn.Call(ctx, b.conn, subject.SignInRequest{Minion: in.id, PEM: public.PEM,
		Grains: load.Get("autosign_grains")}); err != nil {
		return nil, err
	}
	if err := b.syncKey(ctx, in.id, verdict.Act == subject.ActAccept); err != nil {
		return nil, err
	}
	err = b.withRSA(ctx, p, func() (err error) {
		master := b.pinnedKey(in.id)
		body := value.NewDict()
		switch verdict.Act {
		case subject.ActAccept:
			if master, body, err = b.welcome(p, in); err != nil {
				return err
			}
		case subject.ActFull:
			body.Set("ret", "full")
		default:
			body.Set("ret", verdict.Act == subject.ActPend)
		}
		body.Set("nonce", in.nonce)
		signed := []byte(wire.Marshal(body))
		signature, err := master.Sign(in.sig, signed)
		reply = wire.Marshal(value.NewDict("enc", "clear", "load", signed, "sig", signature))
		return err
	})
	return reply, err
}

// welcome makes the answer to an accepted sign-in.
func (b *Bridge) welcome(p *peer, in signIn) (*keyring.Key, *value.Dict, error) {
	s, err := b.session(in.id)
	if err != nil {
		return nil, nil, err
	}
	master, token := b.answeringKey(in)
	trouble := subject.NoTrouble
	if in.token != nil && token == nil {
		trouble = subject.OtherMasterKey
	} else {
		b.subscribers.signedIn(in.id, p.address)
	}
	s.offered.Store(master)
	s.unproved.Store(true)
	b.report(in.id, p, trouble, false)

	fleet := b.fleet.Load()
	body := value.NewDict("enc", "pub", "pub_key", master.PEM, "publish_port", b.options.PublishPort)
	for _, secret := range []struct {
		field string
		plain []byte
	}{{"aes", fleet.Text()}, {"session", s.key.Text()}, {"token", token}} {
		if secret.plain == nil {
			continue
		}
		sealed, err := s.public.Encrypt(in.enc, secret.plain)
		if err != nil {
			return nil, nil, err
		}
		body.Set(secret.field, sealed)
	}
	signature, err := fleet.signedBy(master)
	if err != nil {
		return nil, nil, err
	}
	body.Set("sig", signature)
	keySignature, err := master.Signature(in.sig)
	if keySignature != "" {
		body.Set("pub_sig", keySignature)
	}
	return master, body, err
}

// answeringKey finds the master key that the minion has pinned, which is the one
// that opens its token. A minion with no token, or one that fits none, gets the newest.
func (b *Bridge) answeringKey(in signIn) (master *keyring.Key, token []byte) {
	keys := b.master.ring()
	if in.token != nil {
		for _, key := range slices.Backward(keys) {
			if token, err := key.Decrypt(in.enc, in.token); err == nil {
				return key, token
			}
		}
	}
	return keys[len(keys)-1], nil
}

// proved follows up a sign-in once the minion has shown that it really is behind it.
func (b *Bridge) proved(ctx context.Context, p *peer, s *session) error {
	if !s.unproved.Swap(false) {
		return nil
	}
	b.report(s.id, p, subject.NoTrouble, true)
	offered := s.offered.Load()
	if len(b.master.ring()) == 1 || offered == b.pinnedKey(s.id) {
		return nil
	}
	_, err := subject.PinKey.Call(ctx, b.conn, subject.PinRequest{Minion: s.id, Fingerprint: offered.Fingerprint})
	if err != nil {
		return err
	}
	return b.sync(ctx, false)
}
