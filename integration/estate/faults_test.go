package estate

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

var (
	seed       = flag.Uint64("seed", 1, "seed of the faults; under an odd one the sites are nested, and under an even one side by side")
	faultCount = flag.Int("faults", 30, "how many faults")
	interval   = flag.Duration("interval", time.Second, "time between two jobs of each master")
	checkEvery = flag.Int("check-every", 0, "also pause and check after so many faults; 0 checks only at the end")
	without    = flag.String("without", "", "kinds of fault to leave out, joined by commas")
	withClocks = flag.Bool("clocks", false, "also let clocks jump, which needs a build of its own")
	outside    = flag.String("store-url", "", "the site that keeps its streams on a NATS cluster: top, eu or ams")
)

// fault is one kind. begin says what it has hit, and how to end it.
type fault struct {
	name  string
	suits func(*site) bool
	begin func(s *site) (victim string, end func())
}

// storm draws the faults.
type storm struct {
	*estate
	random  *rand.Rand
	mounted bool
	drives  map[*harness.Node]*drive
	clocks  map[*harness.Node]*harness.Clock
	saved   map[*harness.Node]saved
	deck    []fault
	counts  map[string]int
}

func (s *storm) kinds() []fault {
	anySite, below, cluster := func(*site) bool { return true }, func(at *site) bool { return at.above != nil }, func(at *site) bool { return len(at.masters) > 1 }
	onMaster := func(do func(*harness.Node) func()) func(*site) (string, func()) {
		return func(at *site) (string, func()) {
			m := pick(s.random.IntN, at.masters)
			return m.Address, do(m)
		}
	}
	onRoutes := func(do func(*harness.Proxy)) func(*site) (string, func()) {
		return func(at *site) (string, func()) {
			m, others := pick(s.random.IntN, at.masters), []*harness.Node(nil)
			if s.random.IntN(3) == 0 { // of three masters, two then reach only the third
				others = append(others, pick(s.random.IntN, at.masters, m))
			}
			at.routes.Of(m, do, others...)
			return m.Address, func() { at.routes.Of(m, (*harness.Proxy).Heal) }
		}
	}
	onLink := func(do func(*harness.Proxy)) func(*site) (string, func()) {
		return func(at *site) (string, func()) {
			at.wan.Each(do)
			return "its link", func() { at.wan.Each((*harness.Proxy).Heal) }
		}
	}
	limit := func(m *harness.Node) func() {
		defer s.scribble(m)
		return limitFiles(m, s.random.Uint64N(8192))
	}
	fill := func(m *harness.Node) func() {
		if !s.mounted {
			return limit(m)
		}
		defer s.scribble(m)
		if d := s.drives[m]; d != nil {
			return d.fill()
		}
		return fillDisk(m)
	}
	ownStore := func(at *site) bool { return at.storeURL == "" }
	onDrives := func(at *site) bool {
		return !slices.ContainsFunc(at.masters, func(m *harness.Node) bool { return s.drives[m] == nil })
	}
	ownClocks := func(*site) bool { return *withClocks }
	return append([]fault{
		{"kill master", anySite, onMaster(kill)},
		{"restart master", anySite, onMaster(restart)},
		{"freeze master", anySite, onMaster(freeze)},
		{"kill two masters", cluster, func(at *site) (string, func()) {
			a := pick(s.random.IntN, at.masters)
			b := pick(s.random.IntN, at.masters, a)
			first, second := kill(a), kill(b)
			return a.Address + " and " + b.Address, func() { first(); second() }
		}},
		{"cut routes", cluster, onRoutes((*harness.Proxy).Cut)},
		{"stall routes", cluster, onRoutes((*harness.Proxy).Stall)},
		{"cut link", below, onLink((*harness.Proxy).Cut)},
		{"stall link", below, onLink((*harness.Proxy).Stall)},
		{"kill syndic", below, func(at *site) (string, func()) { n := pick(s.random.IntN, at.syndics); return n.ID, kill(n) }},
		{"freeze syndic", below, func(at *site) (string, func()) { n := pick(s.random.IntN, at.syndics); return n.ID, freeze(n) }},
		{"kill minion", anySite, func(at *site) (string, func()) {
			n, h := at.agents[0], s.history
			h.with(func() { h.killed[h.agents[n]] = append(h.killed[h.agents[n]], uptime()) })
			return n.ID, kill(n)
		}},
		{"freeze minion", anySite, func(at *site) (string, func()) { n := pick(s.random.IntN, at.agents); return n.ID, freeze(n) }},
		{"fill disk", ownStore, onMaster(fill)},
		{"limit files", ownStore, onMaster(limit)},
		{"damage store", ownStore, s.damage},
		{"restore snapshot", ownStore, s.restore(s.putSnapshotBack)},
		{"restore backup", ownStore, s.restore(s.putBackupBack)},
		{"cut power", onDrives, s.cutPower},
		{"rename master", anySite, onMaster(s.rename)},
		{"jump clock", ownClocks, s.jumpClock},
		{"boot with other clock", ownClocks, s.bootWithOtherClock},
	}, slices.Concat(s.minionFaults(), s.storeFaults(), s.partFaults())...)
}

// losesData reports whether a kind goes through killToLose, which waits for a copy, and so for other faults to end.
func (f fault) losesData() bool {
	return f.name == "damage store" || strings.HasPrefix(f.name, "restore")
}

// leftOut reports whether a kind has no part in this run.
func (s *storm) leftOut(f fault) bool {
	return slices.Contains(strings.Split(*without, ","), f.name) || !slices.ContainsFunc(s.sites, f.suits)
}

// scribble has a master write more than a page, so that even a short fault of its disk is felt.
func (s *storm) scribble(m *harness.Node) {
	_, _ = ask(s.t.Context(), m, subject.FireEvent, subject.NewEvent("scribble", map[string]string{"text": strings.Repeat("x", 5000)}))
}

func kill(n *harness.Node) func() {
	n.Kill()
	return func() { n.Start() }
}

func killAll(nodes []*harness.Node) func() {
	for _, n := range nodes {
		n.Signal(syscall.SIGKILL)
	}
	for _, n := range nodes {
		n.Kill()
	}
	return func() {
		for _, n := range nodes {
			n.Start()
		}
	}
}

func addresses(nodes []*harness.Node) string {
	var all []string
	for _, n := range nodes {
		all = append(all, n.Address)
	}
	return strings.Join(all, " and ")
}

// rename stops or kills a master, and gives it a new name. That begins with its address, for harness.AwaitCluster.
func (s *storm) rename(m *harness.Node) func() {
	setBusOption(m, "name", fmt.Sprintf("'%s:renamed%d'", m.Address, s.total()))
	if s.random.IntN(2) == 0 {
		return restart(m)
	}
	return kill(m)
}

func restart(n *harness.Node) func() {
	if status := n.Stop(); status != 0 {
		n.T.Errorf("%s stopped with status %d", n.Address, status)
	}
	return func() { n.Start() }
}

func freeze(n *harness.Node) func() {
	n.Signal(syscall.SIGSTOP)
	return func() { n.Signal(syscall.SIGCONT) }
}

// damage kills a master and spoils its store.
func (s *storm) damage(at *site) (string, func()) {
	m := pick(s.random.IntN, at.masters)
	end := s.killToLose(at, m, 0)
	return m.Address + ": " + damageStore(m, s.random), end
}

// killToLose kills a master that is about to lose what it has stored since a time. A record survives only
// while a disk holds it, so all that the master has stored so far is first seen to be copied.
func (s *storm) killToLose(at *site, m *harness.Node, since time.Duration) (end func()) {
	witness, h := at.above, s.history
	if len(at.masters) > 1 {
		witness = at
	}
	other := pick(s.random.IntN, witness.masters, m)
	from := s.awaitCopy(m, other)
	end = kill(m)
	h.with(func() {
		h.uncopied[at] = append(h.uncopied[at], span{from, uptime()})
		if witness != at {
			h.forgotten[at] = append(h.forgotten[at], span{since, uptime()})
		}
	})
	return end
}

// awaitCopy returns a time before which all that one master has stored is on another too.
func (e *estate) awaitCopy(from, to *harness.Node) (before time.Duration) {
	var tag string
	harness.Await(e.t, "a master to take an event", func() error {
		before = uptime()
		tag = fmt.Sprint("marker/", int64(before))
		_, err := ask(e.t.Context(), from, subject.FireEvent, subject.NewEvent(tag, map[string]string{}))
		return err
	})
	harness.Await(e.t, "the event "+tag+" of "+from.Address+" on "+to.Address, func() error {
		events, err := stored(e.t.Context(), to, tag)
		if err == nil && len(events) == 0 {
			err = fmt.Errorf("it is not there")
		}
		return err
	})
	return before
}

// strike begins the next fault, and at times a second at another site. Kinds are dealt like cards, so that a short run has all.
func (s *storm) strike(busy *site) {
	if len(s.deck) == 0 {
		s.deck = slices.DeleteFunc(s.kinds(), s.leftOut)
		s.random.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	f := s.deck[0]
	sites := slices.DeleteFunc(slices.Clone(s.sites), func(at *site) bool { return at == busy || !f.suits(at) })
	if busy != nil && (f.losesData() || len(sites) == 0) {
		return
	}
	s.deck = s.deck[1:]
	at := pick(s.random.IntN, sites)
	// One in eight outlasts the time in which the others notice a silence.
	lasts, second, revokes, on := time.Duration(s.random.IntN(500))*time.Millisecond, s.random.IntN(4) == 0, s.random.IntN(4) == 0, pick(s.random.IntN, at.masters)
	if s.random.IntN(8) == 0 {
		lasts += 4 * time.Second
	}
	if slices.Contains(restarting, f.name) {
		s.history.with(func() { s.history.restarted[at] = append(s.history.restarted[at], uptime()) })
	}
	victim, end := f.begin(at)
	s.counts[f.name]++
	s.t.Logf("%s, at %.2f: fault %d, %s at %s for %s: %s", time.Now().Format("15:04:05.000"), uptime().Seconds(), s.total(), f.name, at.name, lasts, victim)
	if revokes && on.Running() && !strings.HasPrefix(f.name, "freeze master") {
		s.revoke(at, on)
	}
	if second && busy == nil && s.total() < *faultCount {
		s.strike(at)
	}
	time.Sleep(lasts)
	end()
}

// restarting are the faults after which a master has forgotten what it knew of the others.
var restarting = []string{
	"kill master", "restart master", "kill two masters", "cut power", "rename master", "boot with other clock", "fill disk", "limit files",
}

func (s *storm) total() (sum int) {
	for _, n := range s.counts {
		sum += n
	}
	return sum
}

// giveDisks gives each master that has a store the most faithful disk that is allowed, and returns those masters.
func (s *storm) giveDisks() (masters []*harness.Node) {
	for _, at := range s.sites {
		if at.storeURL == "" {
			masters = append(masters, at.masters...)
		}
	}
	for _, m := range masters {
		if d, err := newDrive(m); err == nil {
			s.drives[m] = d
		} else {
			s.t.Logf("%s has no loop device, so its power cannot be cut: %v", m.Address, err)
			s.mounted = mountDisk(m) && s.mounted
		}
	}
	if !s.mounted {
		s.t.Log("mounting is not allowed here, so a limit on the size of files stands for a full disk")
	}
	return masters
}

// report says which kinds have run, and which have not.
func (s *storm) report() {
	var ran, absent []string
	for _, f := range s.kinds() {
		if n := s.counts[f.name]; n > 0 {
			ran = append(ran, fmt.Sprint(f.name, " ", n))
		} else {
			absent = append(absent, f.name)
		}
	}
	s.t.Logf("%d faults ran: %s", s.total(), strings.Join(ran, ", "))
	if len(absent) > 0 {
		s.t.Logf("these kinds did not run (see -clocks, -store-url and -separate): %s", strings.Join(absent, ", "))
	}
}

func TestTheEstateKeepsItsPromisesUnderFaults(t *testing.T) {
	e := layOut(t, *seed%2 == 1, "")
	s := &storm{
		estate: e, random: rand.New(rand.NewPCG(*seed, 0)), mounted: true, counts: map[string]int{},
		drives: map[*harness.Node]*drive{}, clocks: map[*harness.Node]*harness.Clock{}, saved: map[*harness.Node]saved{},
	}
	defer s.report()
	if *outside != "" {
		e.keepOutside(*outside)
	}
	if *withClocks {
		s.giveClocks()
	}
	if *separate {
		e.separateParts()
	}
	e.acceptDoomed(*faultCount/8 + 3)
	withStore := s.giveDisks()
	e.start()
	go e.follow(t.Context(), e.addReader())
	e.addRollouts()
	e.startLoad(*interval)
	for _, at := range e.sites {
		e.nextDoomed(at)
	}
	for _, m := range withStore {
		s.save(m)
	}

	for checked := 0; s.total() < *faultCount; {
		// The next restart would hide a fault that has left a process wrong for as long as it runs.
		if *checkEvery > 0 && s.total() >= checked+*checkEvery {
			checked = s.total()
			e.awaitHealth()
			e.stopLoad()
			e.awaitCalm()
			e.history.endCalm(e.reactions())
			e.startLoad(*interval)
		}
		s.strike(nil)
		if s.random.IntN(6) == 0 {
			s.save(pick(s.random.IntN, withStore))
		}
		time.Sleep(time.Duration(s.random.IntN(600)) * time.Millisecond)
	}
	for _, clock := range s.clocks { // the checks in between have had them wrong
		clock.Set(0)
	}
	e.awaitHealth()
	e.revoke(e.top, e.top.masters[0])
	e.stopLoad()
	found := e.awaitCalm()
	t.Logf("checked %+v", found)
	if min(found.Jobs, found.Returns, found.Ticks, found.Steps) < *faultCount/2 || found.DeletedKeys == 0 {
		t.Fatal("too little has happened to prove anything")
	}
	t.Run("the checker notices faults of rollouts", e.rollouts.breakEachPromise)
	if e.top.storeURL == "" { // some of the sabotage needs a top with stores of its own
		t.Run("the checker notices", e.breakEachPromise)
	}
}
