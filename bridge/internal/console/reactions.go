package console

import (
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// reaction is what one rule did for one event, as reactor.history gives it.
type reaction struct {
	Time      string   `msgpack:"time"`
	Rule      string   `msgpack:"rule"`
	Tag       string   `msgpack:"tag"`
	Master    string   `msgpack:"master"`
	Errors    []string `msgpack:"errors"`
	Skipped   string   `msgpack:"skipped"`
	Reactions []action `msgpack:"reactions"`
}

// action is one thing that a rule did.
type action struct {
	Type     string      `msgpack:"type"`
	Function string      `msgpack:"fun"`
	Target   string      `msgpack:"tgt"`
	JID      subject.JID `msgpack:"jid"`
	Note     string      `msgpack:"note"`
}

// When is the time at which the rule had finished.
func (r reaction) When() time.Time { return subject.Instant(r.Time).Time() }

// reactionList is the data of the page of reactions.
type reactionList struct {
	Reactions []reaction
	Pager     pager
}

func showReactions(v *visit) error {
	// The history has no offset. One more than is shown tells whether a further page follows.
	call := runner("reactor.history", "count", v.offset()+pageSize+1, "errors", v.query.Get("errors") != "")
	if tag := v.query.Get("tag"); tag != "" {
		call.keywords.Set("tag", tag)
	}
	result, err := v.run(call)
	if err != nil {
		return err
	}
	var latest []reaction
	if err := rpc.Decode(result.Value, &latest); err != nil {
		return err
	}
	slices.Reverse(latest)
	data := reactionList{pageOf(v, latest), v.pagerOf(len(latest))}
	if data.Pager.Next != "" {
		data.Pager.Total = 0
	}
	return v.show(page{Name: "reactions", Title: "Reactions", Refresh: 3, Body: v.drawReactions(data)})
}
