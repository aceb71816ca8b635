package inventory

import (
	"bytes"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// mineEntrySize is about what the store adds to each function.
	mineEntrySize = 40
	// maxDeletedFunctions bounds the deletions that a mine remembers beyond its own size.
	maxDeletedFunctions = 64
	// maxMineReplies bounds the bytes of the replies to mine.get that are kept.
	maxMineReplies = 32 << 20
)

func (s *Service) mine(id subject.MinionID) wire.Fields {
	mine, _ := s.Mines.Get(id)
	return mine.Fields()
}

func (s *Service) keepsMine() bool { return s.cfg.MinionDataCache || s.cfg.EnforceMineCache }

// changeMine stores what change makes of a minion's mine, and gives Salt's reply.
func (s *Service) changeMine(
	ctx context.Context, id subject.MinionID, change func(subject.Mine, store.Tick) subject.Mine,
) (any, error) {
	if !s.keepsMine() {
		return true, nil
	}
	lock := &s.mineLocks[maphash.String(s.seed, id)%uint64(len(s.mineLocks))]
	lock.Lock()
	defer lock.Unlock()
	old, _ := s.Mines.Get(id)
	mine := change(old, s.Clock.Now())
	fields := mine.Fields()
	if size := fields.Size() + mineEntrySize*len(mine.Entries); size > maxDatum || len(fields) > wire.MaxFields {
		s.warnings.Warn(s.log, "mine "+id, "refused a mine that is too large: send less", "minion", id,
			"bytes", size, "functions", len(fields), "refused", loglimit.RefusedData)
		return false, nil
	}
	if s.askedForMine(id) && bytes.Equal(fields.Marshal(), old.Fields().Marshal()) {
		return true, nil
	}
	if len(mine.Entries) > 2*len(fields)+maxDeletedFunctions {
		mine = subject.NewMine(fields, s.Clock.Now())
	}
	mine.Asked = s.Clock.Now()
	return true, s.Mines.Put(ctx, id, mine)
}

func (s *Service) minePut(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	data, malformed := wire.Split(load.Get("data"))
	if malformed != nil {
		s.warnings.Warn(s.log, "mine "+id, "refused mine data", "minion", id, "error", malformed,
			"refused", loglimit.RefusedData)
		return false, nil
	}
	return s.changeMine(ctx, id, func(mine subject.Mine, now store.Tick) subject.Mine {
		if load.Get("clear").Truth() {
			return subject.NewMine(data, now)
		}
		return mine.With(data, now)
	})
}

func (s *Service) mineDelete(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	return s.changeMine(ctx, id, func(mine subject.Mine, now store.Tick) subject.Mine {
		return mine.With(wire.Fields{{Key: load.Text("fun")}}, now)
	})
}

func (s *Service) mineFlush(ctx context.Context, id subject.MinionID, _ wire.Fields) (any, error) {
	return s.changeMine(ctx, id, func(_ subject.Mine, now store.Tick) subject.Mine { return subject.NewMine(nil, now) })
}

func (s *Service) mineGet(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	query := subject.MineQuery{
		Asker: id, Functions: load.Get("fun"),
		Target: subject.Target{Expression: load.Get("tgt"), Type: load.Text("tgt_type")},
	}
	if !load.Has("tgt_type") {
		query.Target.Type = load.Text("expr_form")
	}
	query.Target.Type = strings.ToLower(query.Target.Type)
	if _, invalid := s.compile(query.Target, true); invalid != nil {
		s.warnings.Warn(s.log, "mine target "+id, "a minion asked the mine with an invalid target", "minion", id,
			"error", invalid)
		return value.NewDict(), nil
	}
	return s.readMine(ctx, query)
}

func (s *Service) readMine(ctx context.Context, query subject.MineQuery) (wire.Raw, error) {
	var names []string
	if query.Functions.IsText() {
		names = strings.Split(string(query.Functions.Bytes()), ",")
	}
	nested := len(names) != 1 // the answer is by function, then minion
	for _, item := range query.Functions.Items() {
		names = append(names, string(item.Bytes()))
	}
	names = slices.DeleteFunc(names[:min(len(names), wire.MaxFields)], func(name string) bool {
		return query.Asker != "" && !s.mayRead(query.Asker, name)
	})
	found, err := s.resolve(ctx, subject.Selection{Target: query.Target, ExactPillar: true, NamesOnly: true})
	if err != nil {
		return nil, err
	}
	key := fmt.Sprintf("%q %q %t %q", query.Target.Type, query.Target.Expression, nested, names)
	changes := s.mineChanges.Load()
	if last, known := s.mineReplies.Get(key); known && last.changes == changes && slices.Equal(last.minions, found.Matched) {
		return last.reply, nil
	}
	reply, forAll := s.encodeMines(found.Matched, names, nested, query.Asker)
	if forAll {
		size := len(key) + len(reply) + mineEntrySize*(8+len(found.Matched))
		s.mineReplies.Add(key, mineReply{reply, found.Matched, changes}, size)
	}
	return reply, nil
}

// mineReply is an answer that holds for any asker, while its target matches the same minions and no mine has changed.
type mineReply struct {
	reply   wire.Raw
	minions []subject.MinionID
	changes uint64
}

// encodeMines also reports whether the reply is the same for every asker.
func (s *Service) encodeMines(ids []subject.MinionID, names []string, nested bool, asker subject.MinionID) (_ wire.Raw, forAll bool) {
	forAll = true
	byFunction := value.NewDict()
	flat := value.NewDict()
	for _, id := range ids {
		mine := s.mine(id)
		for _, name := range names {
			item, restricted := s.unwrap(mine.Get(name), asker)
			forAll = forAll && !restricted
			switch {
			case item == nil:
			case !nested:
				flat.Set(id, item)
			case byFunction.Has(name):
				byFunction.Dict(name).Set(id, item)
			default:
				byFunction.Set(name, value.NewDict(id, item))
			}
		}
	}
	if nested {
		return wire.Marshal(byFunction), forAll
	}
	return wire.Marshal(flat), forAll
}

// unwrap returns the value in an entry that may carry its own access list, or nil if the asker is not on it.
func (s *Service) unwrap(item wire.Raw, asker subject.MinionID) (_ wire.Raw, restricted bool) {
	if !bytes.Contains(item, []byte("__saltmine_acl__")) {
		return item, false
	}
	entry, _ := wire.Split(item)
	if !entry.Has("__saltmine_acl__") {
		return item, false
	}
	restricted = entry.Has("allow_tgt") && !entry.Get("allow_tgt").IsNil()
	if restricted {
		matcher, err := s.compile(subject.Target{
			Expression: entry.Get("allow_tgt"), Type: entry.Text("allow_tgt_type"),
		}, false)
		if err != nil || asker == "" || s.newJudge(matcher).stored(asker) != target.Match {
			return nil, true
		}
	}
	return entry.Get("__data__"), restricted
}

// mineRule is an entry of the mine_get option.
type mineRule struct {
	who       *pyre.Regexp
	functions []*pyre.Regexp
}

func parseMineRules(option *value.Dict) (rules []mineRule, err error) {
	for who, list := range option.All() {
		patterns := []string{}
		if err := function.Convert(list, &patterns); err != nil {
			return nil, fmt.Errorf("%s needs a list of functions", value.Repr(who))
		}
		var compiled []*pyre.Regexp
		for _, pattern := range append(patterns, value.Str(who)) {
			re, err := pyre.Compile(pattern, 0)
			if err != nil {
				return nil, fmt.Errorf("%q is no regular expression: %w", pattern, err)
			}
			compiled = append(compiled, re)
		}
		rules = append(rules, mineRule{compiled[len(patterns)], compiled[:len(patterns)]})
	}
	return rules, nil
}

func (s *Service) mayRead(id subject.MinionID, name string) bool {
	matches := func(re *pyre.Regexp, text string) bool {
		m, _ := re.Match(text)
		return m != nil
	}
	return s.cfg.MineGet == nil || slices.ContainsFunc(s.mineRules, func(r mineRule) bool {
		return matches(r.who, id) && slices.ContainsFunc(r.functions, func(re *pyre.Regexp) bool {
			return matches(re, name)
		})
	})
}
