package config

import (
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// MasterEvents holds the options of what acts on events and returns.
type MasterEvents struct {
	Reactor              any           `opt:"reactor" default:"[]" doc:"Tag globs with the files that react to them, or the path of a YAML file that holds this list."`
	ReactorWorkerThreads int           `opt:"reactor_worker_threads" default:"10" doc:"Runner and wheel reactions that one rule may have under way."`
	ReactorMaxAge        time.Duration `opt:"reactor_max_age" default:"3600" doc:"Seconds after which an event is recorded as skipped instead of reacted to; 0 for no limit. Natron's own."`
	ReactorMaxDepth      int           `opt:"reactor_max_depth" default:"8" doc:"Most reactions in a chain of one causing the next. Natron's own."`
	ReactorScripts       ScriptLimits  `opt:"reactor_scripts"`
	JobDoneEvents        bool          `opt:"job_done_events" default:"true" doc:"Fire salt/job/JID/done when a job ends. Natron's own."`
	EventSocketLengths   bool          `opt:"event_socket_lengths" doc:"Put its length before each event on master_event_pub.ipc, as the library of Salt 3006.26 expects and no other does. Natron's own."`

	Engines any `opt:"engines" default:"[]" doc:"Engines with their settings, which run beside the reactor and are started again when they end."`

	Schedule         *value.Dict `opt:"schedule" default:"{}" doc:"Runners to run at set times, once per cluster."`
	RunnerReturns    bool        `opt:"runner_returns" default:"true" doc:"Store what runners return. With False only their caller gets it, and their event and job have VALUE_TRIMMED."`
	RunnerDirs       []string    `opt:"runner_dirs" default:"[]" doc:"Folders of runners: executables, or modules in Python."`
	ExtensionModules string      `opt:"extension_modules,path" default:"" doc:"Folder of the plug-ins and executables that saltutil.sync_all fetches; extmods in cachedir if unset, unless only Salt's default folder is there."`

	EventReturn          []string `opt:"event_return" doc:"Sinks of events: mongo, pgjsonb, rawfile_json, syslog, webhook, or a returner in Python."`
	EventReturnWhitelist []string `opt:"event_return_whitelist" doc:"Globs of the only tags that go to them."`
	EventReturnBlacklist []string `opt:"event_return_blacklist" doc:"Globs of tags that do not."`
	MasterJobCache       string   `opt:"master_job_cache" default:"local_cache" doc:"Sink that also gets jobs and returns: mongo, pgjsonb, syslog, or a returner in Python."`
	ArchiveJobs          bool     `opt:"archive_jobs" doc:"Under master_job_cache: pgjsonb, move rows older than keep_jobs_seconds to archive tables instead of deleting them."`
	ExtJobCache          string   `opt:"ext_job_cache" doc:"Returner that the minions also send every return to."`
}

// ScriptLimits bound a reactor script, unless its entry has its own. They are Natron's own.
type ScriptLimits struct {
	Timeout     time.Duration `opt:"timeout" default:"60" doc:"Seconds after which a script is killed, with all that it started."`
	MaxOutput   int           `opt:"max_output" default:"1048576" doc:"Bytes that it may print."`
	Concurrency int           `opt:"concurrency" default:"4" doc:"Events that one script handles at once; 1 keeps them in order."`
	Retries     int           `opt:"retries" default:"0" doc:"Further attempts after a failure."`
	Backoff     time.Duration `opt:"backoff" default:"1" doc:"Seconds before the first of them. The wait doubles each time, up to five minutes."`
}
