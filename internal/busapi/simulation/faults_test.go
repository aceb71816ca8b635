package simulation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
)

type fault struct {
	name   string
	strike func(w *world, m *master)
}

func faultKinds() []fault {
	return []fault{
		{"clock jump", func(w *world, m *master) {
			size := pick(w, []time.Duration{0, 7 * time.Second, time.Hour, 30 * 24 * time.Hour, 9 * 365 * 24 * time.Hour})
			m.host.off = size * time.Duration(1-2*w.random.IntN(2))
		}},
		{"crash", func(w *world, m *master) {
			if m.crash(); w.random.IntN(2) == 0 {
				m.reboot()
			}
		}},
		{"power cut in a write", func(_ *world, m *master) { m.arm(powerCut) }},
		{"failed write", func(w *world, m *master) { m.arm(pick(w, []mishap{refused, unheard})) }},
		{"lost messages", func(w *world, _ *master) { w.lossy = pick(w, []float64{0, 0.1, 0.5}) }},
		{"partition", func(_ *world, m *master) {
			m.cut = !m.cut && !m.site.shared
			m.site.disturb()
		}},
		{"stalled copy", func(w *world, m *master) {
			m.stalled = pick(w, []string{"", store.StateStream, store.StateStream, store.EventsName})
		}},
		{"cut link", func(_ *world, m *master) { m.site.cut = !m.site.cut }},
		{"second link", func(_ *world, m *master) {
			if s := m.site; s.above != nil && !s.salt {
				s.links = s.links[max(len(s.links)-1, 0):]
				s.addLink()
			}
		}},
		{"long outage", func(w *world, _ *master) { w.now += time.Duration(w.random.IntN(20)) * time.Minute }},
		{"new host name", func(w *world, m *master) {
			m.stop()
			m.name = fmt.Sprint(m.site.name, "-", w.random.IntN(1000))
			m.reboot()
			m.start()
		}},
		{"new site name", func(w *world, m *master) {
			m.site.name, m.site.links = fmt.Sprint(m.site.cluster, w.random.IntN(1000)), nil
			m.site.doubt()
		}},
		{"wipe", func(w *world, m *master) { m.replaceDisk(newDisk(w.now)) }},
		{"snapshot and restore", func(w *world, m *master) {
			if m.snapshot == nil || w.random.IntN(3) == 0 {
				m.snapshot = m.disk.clone()
			} else {
				m.replaceDisk(m.snapshot.clone())
			}
		}},
		{"lost index", func(_ *world, m *master) {
			m.stop()
			maps.DeleteFunc(m.disk.files, func(name string, _ []byte) bool { return strings.HasPrefix(name, "index") })
		}},
		{"damage", (*world).damage},
		{"change of protocol", func(w *world, m *master) {
			if s := m.site; s.above != nil {
				w.settle() // what went up in the last second may go again
				s.salt, s.links, s.everSalt, w.ordered = !s.salt, nil, true, false
			}
		}},
	}
}

// strike causes one fault, and at times starts a master that is down.
func (w *world) strike() {
	kind, m := pick(w, w.kinds), pick(w, pick(w, w.sites).masters)
	w.faults++
	w.note("%s at %s", kind.name, m.name)
	kind.strike(w, m)
	for _, s := range w.sites {
		for _, m := range s.masters {
			if m.process == nil && w.random.IntN(2) == 0 {
				w.note("%s starts", m.name)
				m.start()
			}
		}
	}
}

func (m *master) arm(next mishap) {
	if m.process != nil {
		m.mount.next = next
	}
}

func (m *master) crash() {
	if m.process != nil {
		m.mount.dead = true
		m.process = nil
	}
	m.site.disturb()
}

func (m *master) reboot() {
	m.host.kernel++
	m.host.booted = m.site.w.now
}

// stop is a clean one. Only in a cluster can it cause a repeat: the others may not have its last progress.
func (m *master) stop() {
	if m.process == nil {
		return
	}
	for len(m.inHand) > 0 {
		m.finish(0)
	}
	m.mount.next = works
	m.site.w.must(m.hub.Save(context.Background()))
	m.store.Close()
	m.mount.dead = true
	m.process = nil
	m.site.doubt()
	if len(m.site.masters) > 1 {
		m.site.disturb()
	}
}

// replaceDisk leaves the streams of an outside cluster as they are.
func (m *master) replaceDisk(d *disk) {
	if m.crash(); m.site.w.random.IntN(2) == 0 {
		m.reboot()
	}
	m.site.toldOfLoss = true // the disk may have been about to tell
	if m.site.shared {
		m.disk.files = d.files
		return
	}
	old := m.disk
	m.disk = d
	m.site.noteLoss(m, old)
}

// damage spoils some records of the log. The rest are salvaged into a new stream, as package repair does it.
func (w *world) damage(m *master) {
	if m.site.shared {
		return
	}
	m.crash()
	w.ordered = false
	old := m.disk
	m.disk = old.clone()
	whole := slices.DeleteFunc(slices.Clone(old.streams[store.LogStream].logged()), func(store.Record) bool {
		return w.random.IntN(8) == 0
	})
	delete(m.disk.streams, store.LogStream)
	m.start()
	w.must(m.events.Log.Import(context.Background(), m.events.Log.Export(whole)))
	m.site.noteLoss(m, old)
}

func (s *stream) logged() []store.Record {
	if s == nil {
		return nil
	}
	return s.records
}
