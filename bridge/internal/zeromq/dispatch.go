package zeromq

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/bufpool"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// lane bounds what one kind of request has on the bus at once. Kinds do not wait
// for one another, so a slow pillar delays no file and no return.
type lane struct {
	capacity *semaphore.Weighted // in bytes
	// A request counts for its size, within least and most. So two always fit into a lane.
	least, most int
	timeout     time.Duration
}

const (
	laneBytes = 32 << 20
	// returnBytes, once compressed, is about what the store takes in one commit.
	returnBytes = 8 << 20
	// heaviest is the most that any other request counts for.
	heaviest = 1 << 20
)

func newLane(requests, bytes int, timeout time.Duration) *lane {
	return &lane{semaphore.NewWeighted(int64(bytes)), bytes / requests, heaviest, timeout}
}

// lanes is also the fixed list of the commands that a minion may send.
type lanes struct {
	of              map[subject.Command]*lane
	files, listings *lane
	// What peers ask for must not be done twice, so their replies are never dropped for want of memory.
	peers *lane
}

func newLanes() lanes {
	l := lanes{
		of: map[subject.Command]*lane{}, files: newLane(32, laneBytes, time.Minute),
		listings: newLane(4, 4*heaviest, time.Minute), peers: newLane(256, laneBytes, time.Hour),
	}
	returns := newLane(4096, returnBytes, time.Minute)
	returns.most = returnBytes / 2
	for lane, commands := range map[*lane][]subject.Command{
		l.files: {
			subject.CmdFileHash, subject.CmdFileFind, subject.CmdFileHashAndStat, subject.CmdServeFile,
			subject.CmdFileEnvs, subject.CmdMasterOpts,
		},
		l.listings: {
			subject.CmdFileList, subject.CmdDirList, subject.CmdEmptyDirList, subject.CmdSymlinkList,
		},
		newLane(64, laneBytes, 6*time.Minute): {subject.CmdPillar, subject.CmdMasterTops},
		returns:                               {subject.CmdReturn, subject.CmdSyndicReturn},
		newLane(1024, laneBytes, time.Minute): {
			subject.CmdEvent, subject.CmdMine, subject.CmdMineDelete, subject.CmdMineFlush,
			subject.CmdRegisterResources, subject.CmdRevokeAuth, subject.CmdSite,
		},
		newLane(32, laneBytes, time.Minute): {subject.CmdMineGet, subject.CmdFileRecv, subject.CmdPeerReturns},
		l.peers: {
			subject.CmdPeerPublish, subject.CmdPeerPublishWait, subject.CmdPeerRunner,
		},
	} {
		for _, cmd := range commands {
			l.of[cmd] = lane
		}
	}
	return l
}

func (b *Bridge) dispatch(ctx context.Context, p *peer, r *request) (wire.Raw, error) {
	cmd := subject.Command(r.load.Text("cmd"))
	lane := b.lanes.of[cmd]
	id := r.load.Text("id")
	switch {
	case lane == nil:
		b.warnings.Warn(b.log, "command "+id, "a minion sent an unknown command", "minion", id,
			"cmd", cmd[:min(len(cmd), 40)], "refused", loglimit.RefusedRequest)
		return r.reply(wire.Marshal(value.NewDict())), nil
	case cmd == subject.CmdReturn && !b.signatureAcceptable(r):
		return r.reply(wire.Marshal(false)), nil
	case cmd == subject.CmdReturn && b.routeQuiet(ctx, subject.Answer{
		JID: r.load.Text("jid"), Minion: id, Value: r.load.Get("return"), Address: p.address,
	}):
		return r.reply(wire.Marshal(nil)), nil
	case cmd == subject.CmdSyndicReturn:
		for _, item := range r.load.Get("load").Items() {
			job, _ := wire.Split(item)
			b.routeQuiet(ctx, subject.Answer{JID: job.Text("jid"), Minion: id, Value: job.Get("return"), Relayed: true})
		}
	case cmd == subject.CmdEvent && r.load.Text("pretag") == "syndic/"+id && b.rules.TakesSyndics:
		cmd = subject.CmdSyndicEvent
		b.subscribers.signedIn(subject.Relay(id), p.address) // a site that had no minions could not answer its probe
		for _, item := range r.load.Get("events").Items() {
			// This names its connection even if none of its minions is up.
			entry, _ := wire.Split(item)
			if rest, ok := strings.CutPrefix(entry.Text("tag"), "salt/job/"); ok && strings.HasSuffix(rest, "/new") {
				b.routeQuiet(ctx, subject.Answer{JID: strings.TrimSuffix(rest, "/new"), Minion: id, Relayed: true})
			}
		}
	}
	weight := int64(min(max(r.load.Size(), lane.least), lane.most))
	if !lane.capacity.TryAcquire(weight) {
		if err := lane.capacity.Acquire(ctx, weight); err != nil {
			return nil, err
		}
		// A return is worth storing even if its sender has given up.
		if cmd != subject.CmdReturn && p.conn.Gone() {
			lane.capacity.Release(weight)
			return nil, errGone
		}
	}
	call, cancel := context.WithTimeout(ctx, lane.timeout)
	reply, err := cmd.Endpoint().Give(call, b.conn, b.stamped(r))
	cancel()
	if err == nil && lane != b.lanes.peers {
		err = b.budgets.forReply(p, len(reply)) // in the lane, so that no more are made meanwhile
	}
	lane.capacity.Release(weight)
	switch {
	case err != nil:
		return nil, err
	case cmd == subject.CmdPillar:
		return b.sealPillar(ctx, p, r, reply)
	case cmd == subject.CmdServeFile:
		defer bufpool.Put(reply)
	}
	return r.reply(reply), nil
}

// stamped returns a request as the master gets it, with the key that has proved its sender.
func (b *Bridge) stamped(r *request) subject.MinionRequest {
	if r.session == nil {
		return subject.MinionRequest{Load: r.load}
	}
	return subject.MinionRequest{Minion: r.session.id, Bridge: b.conn.Node(), Deleted: r.session.deleted, Load: r.load}
}

func (r *request) reply(v wire.Raw) wire.Raw { return r.key.SealRaw(r.nonce, v) }

// routeQuiet hands the return of a quiet job to the master that waits for it, and reports whether it was one.
func (b *Bridge) routeQuiet(ctx context.Context, answer subject.Answer) bool {
	kind, node, _ := subject.ParseQuietJID(answer.JID)
	if kind == 0 {
		return false
	}
	if kind == subject.QuietProbe && node == b.conn.Node() {
		b.probed(answer)
		return true
	}
	endpoint := subject.Answers
	switch kind {
	case subject.QuietProbe:
		endpoint = subject.Probed
	case subject.QuietRoll:
		endpoint = subject.RollAnswers
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if _, err := endpoint.CallNode(ctx, b.conn, node, answer); err != nil && !errors.Is(err, rpc.ErrNoService) {
		b.log.Debug("cannot pass on a minion's answer", "minion", answer.Minion, "error", err)
	}
	return true
}

// sealPillar encrypts a pillar to the minion's own key, and signs it.
func (b *Bridge) sealPillar(ctx context.Context, p *peer, r *request, pillar wire.Raw) (reply wire.Raw, err error) {
	err = b.withRSA(ctx, p, func() error {
		key := wire.NewKey()
		sealedKey, err := r.session.public.Encrypt(r.enc, key.Text())
		if err != nil {
			return err
		}
		data := []byte(wire.Marshal(value.NewDict("key", sealedKey, "pillar", pillar, "nonce", r.nonce)))
		signature, err := b.pinnedKey(r.session.id).Sign(r.sig, data)
		signed := wire.Marshal(value.NewDict("data", data, "sig", signature))
		reply = wire.Marshal(value.NewDict("key", sealedKey, "pillar", key.SealRaw("", signed)))
		return err
	})
	return reply, err
}

// signatureAcceptable applies the options about minion_sign_messages to a return.
func (b *Bridge) signatureAcceptable(r *request) bool {
	id := r.session.id
	signature := r.load.Get("sig").Bytes()
	if signature == nil {
		if b.rules.RequireSignedReturns {
			b.warnings.Warn(b.log, "unsigned "+id, "dropped an unsigned return: set minion_sign_messages on the minion",
				"minion", id, "dropped", loglimit.DroppedReturn)
		}
		return !b.rules.RequireSignedReturns
	}
	// The signature is over another encoding of the load. 3007 leaves more out, and always uses SHA-1.
	verifies := func(algo wire.SigAlgo, without ...string) bool {
		return r.session.public.Verify(algo, wire.MarshalModern(r.load.Without(without...).Marshal().Value()),
			signature) == nil
	}
	if verifies(r.sig, "sig") || verifies(wire.PKCS1v15SHA1, "sig", "ts", "_stamp") {
		return true
	}
	fields := []any{"minion", id}
	if b.rules.DropBadSignatures {
		fields = append(fields, "dropped", loglimit.DroppedReturn)
	}
	b.warnings.Warn(b.log, "signature "+id, "a return's signature does not verify", fields...)
	return !b.rules.DropBadSignatures
}
