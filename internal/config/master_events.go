package config

// MasterEvents holds the options of what acts on events and returns.
type MasterEvents struct {
	ExtJobCache string `opt:"ext_job_cache" doc:"Returner that stock minions also send every return to."`
}

func eventRefusals() []Refusal {
	return []Refusal{
		{"master_job_cache", []any{"local_cache"}, "jobs are kept in Natron's own store only" + remove},
		{"event_return", nil, "events would not reach that returner" + remove},
		{"reactor", nil, "reactions would not run" + remove},
		{"engines", nil, "engines would not run" + remove},
		{"schedule", nil, "the master's scheduled jobs would not run" + remove},
	}
}
