package reports

import (
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// entry is the data of a record of AUDIT.
type entry struct {
	Kind subject.AuditKind `msgpack:"kind"`
	// Site is "" for this one.
	Site string `msgpack:"site,omitempty"`
	// Data is that of the event.
	Data wire.Raw `msgpack:"data"`
}

// Anyone can be refused, or call an open webhook. Those entries get a share of the log at once, and another over the
// time for which it is kept, so that they cannot push the others out.
const (
	strangersBurst = 16
	strangersShare = 4
)

func newStrangersBudget(cfg config.Reports) *rate.Limiter {
	size := cfg.AuditMaxSize << 20
	return rate.NewLimiter(rate.Limit(float64(size/strangersShare)/cfg.Keep().Seconds()), size/strangersBurst)
}

// admit returns the entry to keep for an event, or nil.
func (s *Service) admit(kind subject.AuditKind, site string, fields wire.Fields) *entry {
	fields = fields.Without("_stamp")
	for i, field := range fields {
		if len(field.Key)+len(field.Value) > maxField {
			fields[i] = wire.Field{Key: cut(field.Key), Value: wire.Marshal("VALUE_TRIMMED")}
		}
	}
	data := fields[:min(len(fields), maxFields)].Marshal()
	byAnyone := kind == subject.AuditRefused || kind == subject.AuditHook && fields.Text("login") == ""
	if byAnyone && !s.strangers.AllowN(time.Now(), len(data)+2*store.RecordOverhead) {
		s.warnings.Warn(s.log, "strangers", "refusals and open webhooks are over their share of the audit trail, so they "+
			"last only keep_jobs_seconds: stop their source, or raise reports.audit_max_size", "dropped", loglimit.DroppedRecord)
		return nil
	}
	return &entry{Kind: subject.AuditKind(cut(string(kind))), Site: site, Data: data}
}

// An entry has at most maxFields, each of at most maxField bytes, which is enough for the keys of 4,000 minions.
const (
	maxFields = 14
	maxField  = 512 << 10
)

// mastersTag returns the tag under which a master fired an event, and its site if that is below.
// The tag is "" for an event of a minion.
func mastersTag(e subject.Event) (tag, site string) {
	if e.Sender == "" && e.Via == "" {
		return e.Tag, ""
	}
	tag, prefixed := strings.CutPrefix(e.Tag, "syndic/"+e.Site+"/")
	if !prefixed || e.Via == "" || e.Sender != subject.SenderAt("", e.Site) {
		return "", ""
	}
	return tag, e.Site
}
