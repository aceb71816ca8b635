package jobclient

import "github.com/natron-salt/natron/internal/busapi/subject"

// Gatherer turns the pages of a job's returns into one outcome for each minion.
type Gatherer struct {
	wait     *wait
	complete []Outcome
}

// NewGatherer returns one that has seen no page.
func NewGatherer() *Gatherer {
	g := &Gatherer{}
	g.wait = newWait(func(outcome Outcome, _ error) bool {
		g.complete = append(g.complete, outcome)
		return true
	})
	return g
}

// Take returns the outcomes that a page completes.
func (g *Gatherer) Take(page subject.Page) []Outcome {
	g.complete = nil
	g.wait.take(page)
	return g.complete
}

// Partial returns the outcome so far of a cloned id of which only some hosts have returned, and whether it is one.
func (g *Gatherer) Partial(id subject.MinionID) (Outcome, bool) {
	outcome, partial := g.wait.partial[id]
	return outcome, partial
}
