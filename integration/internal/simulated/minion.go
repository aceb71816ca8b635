// Package simulated is a minion that speaks Salt's real protocol, with real
// cryptography, and runs nothing. Thousands fit in one process. It checks every
// signature, and it lets a test send what a real minion never would.
package simulated

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	maxReply       = 256 << 20
	requestTimeout = time.Minute
)

// Pair is a minion's key pair, with the token that proves it.
type Pair struct {
	*wire.PrivateKey
	Token []byte
}

// NewPair makes a key pair.
func NewPair() *Pair {
	key, err := wire.GenerateKey(2048)
	if err != nil {
		panic(err)
	}
	token, err := key.SignX931([]byte(wire.TokenText))
	if err != nil {
		panic(err)
	}
	return &Pair{key, token}
}

// Making a pair takes as long as fifty sign-ins, so minions share a few.
var (
	pairs = [...]func() *Pair{sync.OnceValue(NewPair), sync.OnceValue(NewPair)}
	seed  = maphash.MakeSeed()
)

// Minion is one simulated minion. Set its fields before the first call.
type Minion struct {
	ID     string
	Key    *Pair
	Grains *value.Dict
	// Version is the protocol's; zero is 3.
	Version int
	// KeepsConnection sends returns over one lasting connection, as a real minion does.
	KeepsConnection bool
	// Run gives the result of a job that is not one of the built-in few. It may block. An error fails the job.
	Run func(job *value.Dict) any
	// Metaproxy is its option of that name.
	Metaproxy string
	// Retries is how often it tries again, 5 s apart, if a sign-in for a new fleet key fails. A stock minion has seven tries.
	Retries int
	// Patience is how long it waits for a reply; zero is a minute.
	Patience time.Duration
	// Questions counts how often it is asked whether it is running a job.
	Questions atomic.Int64

	mu             sync.Mutex
	address        string      // the master's request port
	dialer         *net.Dialer // nil for any address
	master         *wire.PublicKey
	fleet, session *wire.Key
	pillar         *value.Dict
	signIns        int
	acknowledged   func(jid string)
	runs           map[string]int
	asked, running map[string]bool
	lasting        *zmtp.Conn // nil while it is in use
	subscriptions  []*zmtp.Conn
	guests         []*Minion

	busy sync.Mutex // held while it takes no job
}

// New returns a minion of the master whose request port is at address.
func New(id, address string) *Minion {
	return &Minion{
		ID: id, address: address, Key: pairs[maphash.String(seed, id)%uint64(len(pairs))](),
		Grains: value.NewDict("id", id), runs: map[string]int{}, running: map[string]bool{}, asked: map[string]bool{},
	}
}

// MoveTo sends further requests to another master.
func (m *Minion) MoveTo(address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.address = address
}

// ComeFrom makes further connections come from a loopback address.
func (m *Minion) ComeFrom(ip net.IP) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dialer = &net.Dialer{LocalAddr: &net.TCPAddr{IP: ip}}
}

func (m *Minion) dial(ctx context.Context, address string, role zmtp.SocketType) (*zmtp.Conn, error) {
	m.mu.Lock()
	dialer := m.dialer
	m.mu.Unlock()
	return zmtp.Dial(ctx, dialer, address, role)
}

// Twin returns a minion with the same identity and keys, whose requests go to another master.
func (m *Minion) Twin(address string) *Minion {
	m.mu.Lock()
	defer m.mu.Unlock()
	twin := New(m.ID, address)
	twin.Key, twin.Grains, twin.master, twin.fleet, twin.session = m.Key, m.Grains, m.master, m.fleet, m.session
	return twin
}

// OnAcknowledged has f told of each return of an ordinary job that a master has taken.
func (m *Minion) OnAcknowledged(f func(jid string)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.acknowledged = f
}

// SetGrain changes a grain, and tells no master.
func (m *Minion) SetGrain(name string, v any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.Grains = m.Grains.Clone()
	m.Grains.Set(name, v)
}

// SignIns counts the accepted sign-ins.
func (m *Minion) SignIns() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.signIns
}

// Runs says how often a job has arrived that targets the minion. Unlike a real one, it does not drop a repeat.
func (m *Minion) Runs(jid string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.runs[jid]
}

// Repeats returns the jobs that have arrived more than once.
func (m *Minion) Repeats() (jids []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for jid, n := range m.runs {
		if n > 1 {
			jids = append(jids, jid)
		}
	}
	return jids
}

// Keys returns the fleet key and the session key.
func (m *Minion) Keys() (fleet, session *wire.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fleet, m.session
}

func (m *Minion) version() int {
	if m.Version == 0 {
		return wire.Version
	}
	return m.Version
}

// Exchange sends any message on a new connection, and returns the reply.
func (m *Minion) Exchange(ctx context.Context, message any) (wire.Raw, error) {
	return m.exchange(ctx, message, false)
}

func (m *Minion) exchange(ctx context.Context, message any, lasting bool) (reply wire.Raw, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(m.Patience, requestTimeout))
	defer cancel()
	var conn *zmtp.Conn
	m.mu.Lock()
	address := m.address
	if lasting {
		conn, m.lasting = m.lasting, nil
	}
	m.mu.Unlock()
	if conn == nil {
		if conn, err = m.dial(ctx, address, zmtp.Req); err != nil {
			return nil, err
		}
	}
	reply, err = conn.Request(ctx, wire.Marshal(message), maxReply)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && lasting && m.lasting == nil {
		m.lasting = conn
	} else {
		_ = conn.Close()
	}
	return reply, err
}

// Pin makes the minion trust a master key, so that it sends a token when it signs in.
func (m *Minion) Pin(master *wire.PublicKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.master = master
}

// Refusal is a master's answer in place of a welcome: True while the key is pending, False, "full" or "bad load".
type Refusal struct{ Ret any }

func (r Refusal) Error() string { return "refused: " + value.Repr(r.Ret) }

// SignIn signs in, with further fields for the request as alternating keys and values.
func (m *Minion) SignIn(ctx context.Context, extra ...any) error {
	nonce, token := wire.NewNonce(), wire.NewKey().Text()
	load := value.NewDict("cmd", "_auth", "id", m.ID, "nonce", nonce, "pub", m.Key.Public.PEM)
	m.mu.Lock()
	pinned := m.master
	m.mu.Unlock()
	if pinned != nil {
		sealed, _ := pinned.Encrypt("", token)
		load.Set("token", sealed)
	}
	load.Update(value.NewDict(extra...))
	reply, err := m.Exchange(ctx, value.NewDict("enc", "clear", "version", m.version(), "load", load))
	if err != nil {
		return err
	}
	outer, _ := wire.Split(reply)
	body, malformed := wire.Split(outer.Get("load").Bytes())
	switch {
	case malformed != nil:
		return Refusal{reply.Value()}
	case body.Text("nonce") != nonce:
		return errors.New("the nonce is not echoed")
	case body.Has("ret"):
		return Refusal{body.Get("ret").Value()}
	}
	master, err := wire.ParsePublicKey(body.Text("pub_key"))
	if err != nil || pinned != nil && master.PEM != pinned.PEM {
		return errors.Join(err, errors.New("the master's key is not the pinned one"))
	}
	fleet, badFleet := m.unwrap(body.Get("aes"))
	session, badSession := m.unwrap(body.Get("session"))
	if err := errors.Join(badFleet, badSession, master.Verify("", outer.Get("load").Bytes(), outer.Get("sig").Bytes())); err != nil {
		return err
	}
	if !master.VerifyX931(fleet.Digest(), body.Get("sig").Bytes()) || pinned != nil && !body.Has("token") {
		return errors.New("the fleet key's signature or the token is wrong")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.master, m.fleet, m.session, m.signIns = master, fleet, session, m.signIns+1
	return nil
}

func (m *Minion) unwrap(sealed wire.Raw) (*wire.Key, error) {
	text, err := m.Key.Decrypt("", sealed.Bytes())
	if err != nil {
		return nil, err
	}
	return wire.ParseKey(text)
}

// Message returns what Send would send, as it goes on the network.
func (m *Minion) Message(cmd string, fields ...any) []byte {
	envelope, _ := m.seal(wire.NewNonce(), cmd, fields)
	return zmtp.Frame(nil, wire.Marshal(envelope))
}

func (m *Minion) seal(nonce, cmd string, fields []any) (*value.Dict, *wire.Key) {
	fleet, key := m.Keys()
	load := value.NewDict("cmd", cmd, "id", m.ID, "nonce", nonce, "ts", int(time.Now().Unix()), "tok", m.Key.Token)
	load.Update(value.NewDict(fields...))
	envelope := value.NewDict("enc", "aes", "version", m.version())
	if m.version() < wire.Version {
		key = fleet
	} else {
		envelope.Set("id", m.ID)
	}
	envelope.Set("load", key.Seal("", wire.Marshal(load)))
	return envelope, key
}

// Send sends one command, with fields as alternating keys and values that may also replace id, tok and ts.
func (m *Minion) Send(ctx context.Context, cmd string, fields ...any) (any, error) {
	nonce := wire.NewNonce()
	envelope, key := m.seal(nonce, cmd, fields)
	reply, err := m.exchange(ctx, envelope, m.KeepsConnection && cmd == "_return")
	switch {
	case err != nil:
		return nil, err
	case string(reply.Bytes()) == wire.BadLoad:
		return nil, Refusal{wire.BadLoad}
	case cmd == "_pillar":
		return m.openPillar(reply, nonce)
	}
	plain, err := key.Open(nonce, reply.Bytes())
	return plain.Value(), err
}

func (m *Minion) openPillar(reply wire.Raw, nonce string) (any, error) {
	outer, _ := wire.Split(reply)
	key, err := m.unwrap(outer.Get("key"))
	if err != nil {
		return nil, err
	}
	plain, err := key.Open("", outer.Get("pillar").Bytes())
	signed, _ := wire.Split(plain)
	data, _ := wire.Split(signed.Get("data").Bytes())
	m.mu.Lock()
	defer m.mu.Unlock()
	if err = errors.Join(err, m.master.Verify("", signed.Get("data").Bytes(), signed.Get("sig").Bytes())); err != nil || data.Text("nonce") != nonce {
		return nil, fmt.Errorf("the pillar is not signed for this request: %w", err)
	}
	m.pillar, _ = data.Get("pillar").Value().(*value.Dict)
	return m.pillar, nil
}

// Pillar fetches the pillar, which also gives the master the grains.
func (m *Minion) Pillar(ctx context.Context) (*value.Dict, error) {
	reply, err := m.Send(ctx, "_pillar", "grains", m.Grains, "ver", "2")
	pillar, _ := reply.(*value.Dict)
	return pillar, err
}

// Subscribe connects to a publish port and serves jobs from it. The channel closes when the connection does.
func (m *Minion) Subscribe(ctx context.Context, address string) (<-chan struct{}, error) {
	dial, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := m.dial(dial, address, zmtp.Sub)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.subscriptions = append(m.subscriptions, conn)
	m.mu.Unlock()
	closed, queue := make(chan struct{}), make(chan []byte, 1000)
	go func() { // as libzmq does, it reads on and answers heartbeats while the minion signs in
		defer close(queue)
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		for frames, err := conn.Recv(maxReply); err == nil; frames, err = conn.Recv(maxReply) {
			queue <- frames[len(frames)-1]
		}
	}()
	go func() {
		defer close(closed)
		var serial int
		var numberedUnder []byte // a real minion counts anew under each fleet key
		for message := range queue {
			m.busy.Lock()
			job := m.open(ctx, message)
			m.busy.Unlock()
			if fleet, _ := m.Keys(); fleet != nil && !bytes.Equal(fleet.Text(), numberedUnder) {
				serial, numberedUnder = 0, fleet.Text()
			}
			if n, numbered := job.Get("serial").(int); numbered && n <= serial {
				continue
			} else if numbered {
				serial = n
			}
			if job != nil {
				for _, held := range m.held() {
					go held.serve(ctx, job)
				}
			}
		}
	}()
	return closed, conn.Subscribe("")
}

// Hold has the minion's connections serve another minion too, as a deltaproxy's do.
func (m *Minion) Hold(guest *Minion) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.guests = append(m.guests, guest)
}

func (m *Minion) held() []*Minion {
	m.mu.Lock()
	defer m.mu.Unlock()
	return append([]*Minion{m}, m.guests...)
}

// Busy lets jobs pile up until done is called. Its connections stay open, and answer heartbeats.
func (m *Minion) Busy() (done func()) {
	m.busy.Lock()
	return sync.OnceFunc(m.busy.Unlock)
}

// Disconnect closes the subscriptions.
func (m *Minion) Disconnect() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, conn := range m.subscriptions {
		_ = conn.Close()
	}
	if m.lasting != nil {
		_ = m.lasting.Close()
	}
	m.subscriptions, m.lasting = nil, nil
}

// open decrypts a publication, signing in once if it has to. It returns nil for what a real minion would drop.
func (m *Minion) open(ctx context.Context, message []byte) *value.Dict {
	envelope, _ := wire.Split(message)
	sealed := envelope.Get("load").Bytes()
	m.mu.Lock()
	fleet, master := m.fleet, m.master
	m.mu.Unlock()
	if master.Verify("", sealed, envelope.Get("sig").Bytes()) != nil {
		return nil
	}
	plain, err := fleet.Open("", sealed)
	if err != nil && m.signInAgain(ctx) == nil {
		fleet, _ = m.Keys()
		plain, _ = fleet.Open("", sealed)
	}
	job, _ := plain.Value().(*value.Dict)
	return job
}

func (m *Minion) signInAgain(ctx context.Context) error {
	for try := 0; ; try++ {
		err := m.SignIn(ctx)
		if err == nil || try == m.Retries || ctx.Err() != nil || errors.As(err, new(Refusal)) {
			return err
		}
		time.Sleep(5 * time.Second)
	}
}

// FailedStates is a result of Run that has the status of a state run with a failure.
type FailedStates struct{ States any }

func (m *Minion) serve(ctx context.Context, job *value.Dict) {
	jid := job.Text("jid")
	m.mu.Lock()
	pillar := m.pillar.Clone()
	matcher, err := target.Compile(job.Get("tgt"), job.Text("tgt_type"), target.Options{Delimiter: job.Text("delimiter")})
	if err != nil || !matcher.Matches(target.Known(m.ID, m.Grains, pillar)) {
		m.mu.Unlock()
		return
	}
	if quiet := strings.Contains(jid, "_"); quiet && m.asked[jid] {
		m.mu.Unlock()
		return
	} else if quiet && job.Text("fun") == "test.echo" { // a roll call counts on a real minion's memory
		m.asked[jid] = true
	} else {
		m.runs[jid]++
	}
	m.running[jid] = true
	args, _ := value.Items(job.Get("arg"))
	var result any = true
	switch job.Text("fun") {
	case wire.ProbeFunction:
		result = m.Metaproxy
	case "grains.items":
		result = m.Grains
	case "pillar.raw":
		result = pillar
	case "saltutil.find_job":
		m.Questions.Add(1)
		if result = value.NewDict(); m.running[value.Str(args[0])] {
			result = value.NewDict("jid", args[0])
		}
	case "test.ping", "mine.update":
	default:
		if m.asked[jid] {
			result = args[0]
		} else if m.Run != nil {
			m.mu.Unlock()
			result = m.Run(job)
			m.mu.Lock()
		}
	}
	delete(m.running, jid)
	m.mu.Unlock()
	retcode := 0
	if failure, failed := result.(error); failed {
		result, retcode = failure.Error(), 1
	}
	if run, failed := result.(FailedStates); failed {
		result, retcode = run.States, 2
	}
	for range 10 {
		_, err := m.Send(ctx, "_return", "jid", jid, "fun", job.Get("fun"), "fun_args", job.Get("arg"), "return", result, "retcode", retcode, "success", retcode == 0)
		m.mu.Lock()
		acknowledged := m.acknowledged
		m.mu.Unlock()
		if quiet := strings.Contains(jid, "_"); err == nil && acknowledged != nil && !quiet {
			acknowledged(jid)
		}
		// A master asks for the mine at a time of its own, which may be just as a test deletes the key.
		if err == nil || ctx.Err() != nil || job.Text("fun") == "mine.update" && errors.As(err, new(Refusal)) {
			return
		}
		if !errors.As(err, new(Refusal)) || m.SignIn(ctx) != nil {
			time.Sleep(300 * time.Millisecond)
		}
	}
}
