package reports

import (
	"strings"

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

// Refusals and open webhooks need no login. Together they get a sixteenth of AUDIT at once, and a quarter over
// reports.keep_days, so that they cannot push the other entries out.
const (
	anonymousBurst = 16
	anonymousPart  = 4
)

func newAnonymousShare(cfg config.Reports) *shares {
	size := cfg.AuditMaxSize << 20
	return newShares(size/anonymousBurst, size/anonymousPart, cfg.Keep())
}

// admitEntry returns the entry to keep for an event, or nil.
func (s *Service) admitEntry(event store.Record, kind subject.AuditKind, site string, fields wire.Fields) *entry {
	fields = fields.Without("_stamp")
	for i, field := range fields {
		if len(field.Key)+len(field.Value) > maxField {
			fields[i] = wire.Field{Key: cut(field.Key), Value: wire.Marshal("VALUE_TRIMMED")}
		}
	}
	data := fields[:min(len(fields), maxFields)].Marshal()
	anonymous := kind == subject.AuditRefused || kind == subject.AuditHook && fields.Text("login") == ""
	if anonymous && !s.anonymousShare.allow("", event, len(data)+store.RecordOverhead) {
		s.warnings.Warn(s.log, "anonymous", "refusals and open webhooks are over their share of the audit trail, "+
			"so they last only keep_jobs_seconds: stop their source, or raise reports.audit_max_size",
			"dropped", loglimit.DroppedRecord)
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
