package config

import "time"

// Reports holds the options of Natron's own reports block.
type Reports struct {
	KeepDays     int           `opt:"keep_days" default:"90" doc:"Days for which highstates, changes and the audit trail are kept."`
	MaxSize      int           `opt:"max_size" default:"512" doc:"Most MiB of changes and failures; the oldest go first."`
	AuditMaxSize int           `opt:"audit_max_size" default:"256" doc:"The same for the audit trail."`
	StaleAfter   time.Duration `opt:"stale_after" default:"172800" doc:"Seconds after which a minion's last highstate is stale; 0 for never."`
}

// Keep returns KeepDays as a length of time.
func (r Reports) Keep() time.Duration { return time.Duration(r.KeepDays) * 24 * time.Hour }
