// Package delivery decides who may be written a job. It has no lock, clock or network, so a simulation can run it.
//
// The log names a minion before the job is written to it, and a minion that the log names is granted only by the boot
// that named it, once. A minion is said not to get a job only after the log has barred it.
//
// A job's own record names its first wave, which is every minion but those in Pending and Barred. So a job for
// connected minions needs no further record. Each later wave has a record under subject.DeliveredSubject.
package delivery

import (
	"slices"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

type set map[subject.MinionID]bool

func (s set) add(ids []subject.MinionID) {
	for _, id := range ids {
		s[id] = true
	}
}

// Ledger is what one master knows of a job's delivery. A site stands in it as subject.Relay of its name.
type Ledger struct {
	jid subject.JID
	// firstWave is false for a queued job and a batch, whose records name nobody. own says that this boot wrote it.
	firstWave, own bool
	// heritable says that another master may carry on with the job, and excluded has those whom its record bars.
	heritable bool
	excluded  set

	// From the log, whose records may come in any order:
	outside   set // the first wave: never in it, or released from it
	later     set // named by a later wave
	barred    set
	ordered   set // of a batch: in a wave that went to a site, or came from above
	withdrawn bool

	// Of this boot alone:
	granted  set
	closed   set // barred by a record that may not be stored yet
	reserved set // perhaps named by a record of its own, and not granted
}

// New returns the ledger of a job's record. own says that this boot has published the job.
func New(job subject.Job, own bool) *Ledger {
	l := &Ledger{
		jid: job.JID, firstWave: !job.Queued && !job.Batch, own: own,
		heritable: job.Queued || job.Resend, excluded: set{},
		outside: set{}, later: set{}, barred: set{}, granted: set{}, closed: set{}, reserved: set{},
		ordered: set{},
	}
	l.outside.add(job.Pending)
	l.outside.add(job.Barred)
	l.barred.add(job.Barred)
	l.excluded.add(job.Barred)
	return l
}

// Own reports whether this boot has published the job.
func (l *Ledger) Own() bool { return l.own }

// Subjects returns those of the records that Apply takes.
func (l *Ledger) Subjects() []string {
	return []string{subject.DeliveredSubject(l.jid), subject.UnsentSubject(l.jid)}
}

// Apply takes in a record of the log. It may be given one twice.
func (l *Ledger) Apply(r store.Record) error {
	if r.Subject == subject.DeliveredSubject(l.jid) {
		var ids []subject.MinionID
		err := r.Decode(&ids)
		l.later.add(ids)
		return err
	}
	var unsent subject.Unsent
	err := r.Decode(&unsent)
	l.outside.add(unsent.Released)
	l.outside.add(unsent.Barred)
	l.barred.add(unsent.Barred)
	l.ordered.add(unsent.Ordered)
	l.withdrawn = l.withdrawn || unsent.Withdrawn
	return err
}

func (l *Ledger) inFirstWave(id subject.MinionID) bool {
	_, site := subject.SyndicOf(id)
	return l.firstWave && !site && !l.outside[id]
}

// Written reports whether the job may have been written to a minion.
func (l *Ledger) Written(id subject.MinionID) bool {
	return l.granted[id] || l.later[id] && !l.reserved[id] || l.inFirstWave(id) && !l.own
}

// Heritable reports whether another master may carry on with the job.
func (l *Ledger) Heritable() bool { return l.heritable }

// NeverSent reports whether a minion has not been written the job, and never will be. united says that this master
// has all records of the others, and they have its own. Without that, an heir may have delivered across a partition.
func (l *Ledger) NeverSent(id subject.MinionID, united bool) bool {
	return l.excluded[id] || (l.barred[id] || l.withdrawn) && !l.Written(id) && (united || !l.heritable)
}

// Ordered reports whether a site may have been ordered to send the job of a batch to a minion.
func (l *Ledger) Ordered(name subject.MinionID) bool { return l.ordered[name] }

// Owes reports whether this master can still grant a minion.
func (l *Ledger) Owes(id subject.MinionID) bool {
	return !l.Written(id) && !l.barred[id] && !l.closed[id] && !l.withdrawn
}

// Granted reports whether this boot has granted a minion.
func (l *Ledger) Granted(id subject.MinionID) bool { return l.granted[id] }

// Grant takes minions that are owed the job. The records, if any, must be stored before it is written to them.
func (l *Ledger) Grant(ids []subject.MinionID) []store.Record {
	l.granted.add(ids)
	unnamed := slices.DeleteFunc(slices.Clone(ids), l.inFirstWave)
	if len(unnamed) == 0 {
		return nil
	}
	return []store.Record{store.NewRecord(subject.DeliveredSubject(l.jid), unnamed)}
}

// Revoke undoes a Grant that no bridge was told of.
func (l *Ledger) Revoke(ids []subject.MinionID) {
	l.reserved.add(ids)
	for _, id := range ids {
		delete(l.granted, id)
	}
}

// Bar closes the job to those of some minions that it has not been written to.
// The records must be stored before anybody is told so.
func (l *Ledger) Bar(ids []subject.MinionID) []store.Record {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id subject.MinionID) bool { return l.Written(id) || l.barred[id] })
	l.closed.add(ids)
	return l.unsent(subject.Unsent{Barred: ids})
}

// Withdraw is Bar for every minion.
func (l *Ledger) Withdraw() []store.Record {
	l.withdrawn = true
	return []store.Record{store.NewRecord(subject.UnsentSubject(l.jid), subject.Unsent{Withdrawn: true})}
}

// Release gives up those of the first wave that were not granted, so that another boot may deliver to them.
func (l *Ledger) Release(ids []subject.MinionID) []store.Record {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id subject.MinionID) bool {
		return !l.inFirstWave(id) || !l.Owes(id)
	})
	l.outside.add(ids)
	return l.unsent(subject.Unsent{Released: ids})
}

func (l *Ledger) unsent(unsent subject.Unsent) []store.Record {
	if len(unsent.Barred)+len(unsent.Released) == 0 {
		return nil
	}
	return []store.Record{store.NewRecord(subject.UnsentSubject(l.jid), unsent)}
}
