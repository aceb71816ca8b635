package masterconn

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// credentials are what one sign-in yields.
type credentials struct {
	fleet, session *wire.Key
	masterKey      *wire.PublicKey
	publishPort    int
}

func (l *Link) pinPath() string { return filepath.Join(l.config.PKIDir, l.PinFile) }

// pinned reads the file at each use, since a master rotates its key by replacing it. It is nil if there is none.
func (l *Link) pinned() (*wire.PublicKey, error) {
	key, err := wire.ReadPublicKey(l.pinPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, trustError{fmt.Errorf("the pinned master key %s cannot be read (%w); restore or delete it", l.pinPath(), err)}
	}
	return key, nil
}

// signIn gets new credentials. If stale is not nil and another goroutine has replaced it already, those are used.
func (m *master) signIn(ctx context.Context, stale *credentials) (*credentials, error) {
	m.signingIn.Lock()
	defer m.signingIn.Unlock()
	if current := m.credentials.Load(); stale != nil && current != stale {
		return current, nil
	}
	fresh, err := m.authenticate(ctx)
	if err != nil {
		if drop := m.drop.Load(); drop != nil && needsOperator(err) {
			(*drop)(err)
		}
		return nil, fmt.Errorf("master %s: %w", m.address, err)
	}
	m.credentials.Store(fresh)
	return fresh, nil
}

func (m *master) authenticate(ctx context.Context) (*credentials, error) {
	pinned, err := m.pinned()
	if err != nil {
		return nil, err
	}
	nonce, token := wire.NewNonce(), wire.NewKey().Text()
	load := value.NewDict("cmd", "_auth", "id", m.config.ID, "nonce", nonce, "enc_algo", string(m.encAlgo), "sig_algo", string(m.sigAlgo), "pub", m.key.Public.PEM)
	if len(m.config.AutosignGrains) > 0 {
		grains := value.NewDict()
		for _, name := range m.config.AutosignGrains {
			grains.Set(name, m.grains().Get(name))
		}
		load.Set("autosign_grains", grains)
	}
	if pinned != nil {
		sealed, err := pinned.Encrypt(m.encAlgo, token)
		if err != nil {
			return nil, err
		}
		load.Set("token", value.Bytes(sealed))
	}

	limited, cancel := context.WithTimeout(ctx, m.config.AuthTimeout)
	defer cancel()
	raw, err := m.exchange(limited, wire.Marshal(value.NewDict("enc", "clear", "load", load, "version", wire.Version)), maxSignInReply, true)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("%w within %v", errSilent, m.config.AuthTimeout)
	} else if err != nil {
		return nil, err
	}
	envelope, _ := wire.Split(raw)
	signed := envelope.Get("load").Bytes()
	reply, err := wire.Split(signed)
	if unsigned, _ := wire.Split(envelope.Get("load")); strings.HasSuffix(unsigned.Text("ret"), " algo") {
		return nil, trustError{fmt.Errorf("it answers %q; change signing_algorithm or encryption_algorithm to one that it knows", unsigned.Text("ret"))}
	} else if err != nil || reply.Text("nonce") != nonce {
		return nil, errors.New("its answer to the sign-in is not one of Salt 3006 or later; check the address and master_port")
	}
	if !reply.Has("pub_key") {
		return nil, m.refusal(reply.Get("ret").Value(), pinned == nil || pinned.Verify(m.sigAlgo, signed, envelope.Get("sig").Bytes()) == nil)
	}

	offered, err := wire.ParsePublicKey(reply.Text("pub_key"))
	if err != nil {
		return nil, fmt.Errorf("its public key: %w", err)
	}
	known := pinned != nil && pinned.RSA.Equal(offered.RSA)
	if err := m.trust(offered, pinned, known, reply); err != nil {
		return nil, err
	}
	if offered.Verify(m.sigAlgo, signed, envelope.Get("sig").Bytes()) != nil {
		return nil, errors.New("its answer is not signed by the key that it offers")
	}
	if echoed, _ := m.key.Decrypt(m.encAlgo, reply.Get("token").Bytes()); known && !bytes.Equal(echoed, token) {
		return nil, errors.New("it could not decrypt the token sent to its key")
	}
	fresh, err := m.unpack(reply, offered)
	if err == nil && !known {
		err = m.pin(offered, reply)
	}
	return fresh, err
}

// pin saves a new key. Another sign-in, of this process or of salt-call, may have pinned one since this one began,
// so the key is judged once more against what the file now holds.
func (m *master) pin(offered *wire.PublicKey, reply wire.Fields) error {
	m.pinning.Lock()
	defer m.pinning.Unlock()
	unlock, err := lockFolder(m.config.PKIDir)
	if err != nil {
		return fmt.Errorf("cannot pin its key: %w", err)
	}
	defer unlock()
	pinned, err := m.pinned()
	if err != nil {
		return err
	}
	known := pinned != nil && pinned.RSA.Equal(offered.RSA)
	if err := m.trust(offered, pinned, known, reply); err != nil || known {
		return err
	}
	if err := atomicfile.Write(m.pinPath(), []byte(offered.PEM), 0o644); err != nil {
		return fmt.Errorf("cannot pin its key: %w", err)
	}
	return nil
}

// refusal reads an answer without keys. Only a rejection that the pinned key
// has signed is believed, since it may stop the minion for good.
func (m *master) refusal(ret any, authentic bool) error {
	switch {
	case ret == "full":
		return errFull
	case ret == true:
		return &PendingError{m.config.ID}
	case ret == false && authentic:
		return &RejectedError{m.config.ID}
	case ret == false:
		return trustError{fmt.Errorf("it rejects this minion, but does not hold the key pinned in %s; run `salt-key -d %s` there", m.pinPath(), m.config.ID)}
	}
	return fmt.Errorf("it answers the sign-in with %s", value.Repr(ret))
}

// trust decides whether the offered key is the master's.
func (m *master) trust(offered, pinned *wire.PublicKey, known bool, reply wire.Fields) error {
	hash, err := wire.HashNamed(m.config.HashType)
	if err != nil {
		return trustError{err}
	}
	finger := wire.Fingerprint(offered.PEM, hash)
	if want := m.config.MasterFinger; want != "" && !strings.EqualFold(want, finger) {
		return &FingerError{finger, want}
	}
	verifying := m.config.VerifyMasterPubkeySign
	if known && (!verifying || !m.config.AlwaysVerifySignature) || !verifying && (pinned == nil || m.config.OpenMode) {
		return nil
	}
	var why error
	if verifying {
		if why = m.verifySigned(reply); why == nil {
			return nil
		}
	}
	if known || pinned == nil {
		return trustError{why}
	}
	changed := &KeyChangedError{finger, wire.Fingerprint(pinned.PEM, hash), m.pinPath()}
	if why != nil {
		return fmt.Errorf("%w. %w", why, changed)
	}
	return changed
}

func (m *master) verifySigned(reply wire.Fields) error {
	path := filepath.Join(m.config.PKIDir, m.config.MasterSignKeyName+".pub")
	signer, err := wire.ReadPublicKey(path)
	if err != nil {
		return fmt.Errorf("verify_master_pubkey_sign is set, but the signing key cannot be read (%w); copy it from the master to %s", err, path)
	}
	if !reply.Has("pub_sig") {
		return errors.New("verify_master_pubkey_sign is set, but the master sends no signature; set master_sign_pubkey there")
	}
	signature, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(reply.Text("pub_sig")))
	// salt-key --gen-signature of 3007 and 3008 signs the key with a final newline that their masters do not send.
	clean := wire.CleanPEM(reply.Text("pub_key"))
	for _, text := range []string{reply.Text("pub_key"), clean, clean + "\n"} {
		if signer.Verify(m.sigAlgo, []byte(text), signature) == nil {
			return nil
		}
	}
	return fmt.Errorf("the master's key is not signed by %s", path)
}

func (m *master) unpack(reply wire.Fields, masterKey *wire.PublicKey) (*credentials, error) {
	open := func(field string) (*wire.Key, error) {
		text, err := m.key.Decrypt(m.encAlgo, reply.Get(field).Bytes())
		if err != nil {
			return nil, fmt.Errorf("its %s key cannot be read; the master must be Salt 3006.12, 3007.4 or later: %w", field, err)
		}
		return wire.ParseKey(text)
	}
	c := &credentials{masterKey: masterKey, publishPort: m.config.PublishPort}
	var err error
	if c.fleet, err = open("aes"); err != nil {
		return nil, err
	}
	if c.session, err = open("session"); err != nil {
		return nil, err
	}
	if !masterKey.VerifyX931(c.fleet.Digest(), reply.Get("sig").Bytes()) {
		return nil, errors.New("its fleet key is not signed by its own key")
	}
	// As in Salt, the default port in the minion's file yields to the master's word.
	if port, ok := reply.Get("publish_port").Int(); ok && (c.publishPort == 0 || c.publishPort == 4505) {
		c.publishPort = int(port)
	}
	return c, nil
}

// signedByMaster accepts the key of this sign-in and the pinned one: masters
// with keys of their own share one pin, and a rotation changes it mid-session.
func (m *master) signedByMaster(c *credentials, algo wire.SigAlgo, message, signature []byte) bool {
	if c.masterKey.Verify(algo, message, signature) == nil {
		return true
	}
	pinned, _ := m.pinned()
	return pinned != nil && pinned.Verify(algo, message, signature) == nil
}
