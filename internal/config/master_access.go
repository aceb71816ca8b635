package config

import "github.com/natron-salt/natron/internal/value"

// MasterAccess holds the options that say who may run what.
type MasterAccess struct {
	Peer                  *value.Dict `opt:"peer" doc:"Which minions may run which functions on others."`
	PeerRun               *value.Dict `opt:"peer_run" doc:"Which minions may run which runners."`
	PublisherACLBlacklist *value.Dict `opt:"publisher_acl_blacklist" doc:"users who may run no job, and modules that nobody may run."`
}

func accessRefusals() []Refusal {
	return []Refusal{{"client_acl_blacklist", nil, "rename it to publisher_acl_blacklist"}}
}
