package config

import "time"

// MasterSites holds the options of a hierarchy, for the master and for salt-syndic.
type MasterSites struct {
	OrderMasters     bool          `opt:"order_masters" doc:"Let syndics link their sites to this master."`
	SyndicWait       time.Duration `opt:"syndic_wait" default:"5" doc:"Seconds that salt waits to hear which minions below a stock syndic have the job."`
	SyndicMaster     []string      `opt:"syndic_master" doc:"The masters above, as HOST or HOST:PORT."`
	SyndicMasterPort int           `opt:"syndic_master_port" default:"4506" doc:"Their ret_port."`
	SyndicFailover   string        `opt:"syndic_failover" default:"random" oneof:"random ordered" doc:"Order in which they are asked for files. Each gets every return and event."`
	SyndicAllow      []string      `opt:"syndic_allow" default:"[]" doc:"Globs of the runners and wheel functions that the level above may run at this site, such as key.*. Natron's own."`
	SyndicPidfile    string        `opt:"syndic_pidfile,path" default:"/var/run/salt-syndic.pid" doc:"The syndic's pid file."`
	SyndicLogFile    string        `opt:"syndic_log_file,path" default:"/var/log/salt/syndic" doc:"Its log file."`
	SyndicUser       string        `opt:"syndic_user" doc:"User that it runs as; by default the master's."`
}
