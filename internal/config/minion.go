package config

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// Minion is the configuration of the minion daemon and of salt-call.
type Minion struct {
	Common
	Sources

	ID                   string `opt:"id" doc:"The minion's id; otherwise the minion_id file, otherwise the host's FQDN."`
	AppendDomain         string `opt:"append_domain" doc:"Domain added to the id."`
	MinionIDCaching      bool   `opt:"minion_id_caching" default:"true" doc:"Keep a detected id in the minion_id file."`
	MinionIDLowercase    bool   `opt:"minion_id_lowercase" doc:"Put a detected id in lower case."`
	MinionIDRemoveDomain any    `opt:"minion_id_remove_domain" default:"false" doc:"Domain to cut from a detected id; True for any."`

	Masters                []string      `opt:"master" default:"salt" doc:"A master or a list of them, each as host or host:port."`
	MasterType             string        `opt:"master_type" default:"str" oneof:"str failover distributed disable" doc:"str holds every master at once; failover and distributed hold one; disable holds none."`
	MasterPort             int           `opt:"master_port" default:"4506" doc:"The masters' request port."`
	PublishPort            int           `opt:"publish_port" doc:"The masters' publish port; by default the one that the master names."`
	RandomMaster           bool          `opt:"random_master" doc:"Try the masters in random order."`
	MasterShuffle          bool          `opt:"master_shuffle" doc:"Older name of random_master."`
	MasterAliveInterval    time.Duration `opt:"master_alive_interval" default:"0" doc:"Seconds between heartbeats; 0 means 10. A master that is silent for an interval and a half is left."`
	MasterFailback         bool          `opt:"master_failback" doc:"Go back to the first master once it answers."`
	MasterFailbackInterval time.Duration `opt:"master_failback_interval" default:"0" doc:"Seconds between looks at the first master; 0 means master_alive_interval."`
	MasterTries            int           `opt:"master_tries" default:"1" doc:"Rounds through the masters before salt-call gives up; -1 for no end. The daemon never gives up."`
	IPv6                   *bool         `opt:"ipv6" doc:"False uses IPv4 alone."`
	SourceAddress          string        `opt:"source_address" doc:"Local address to connect from."`
	ZMQFiltering           bool          `opt:"zmq_filtering" doc:"Subscribe only to broadcasts and to this minion's topic."`

	MasterFinger           string   `opt:"master_finger" doc:"Fingerprint that the master's key must have."`
	VerifyMasterPubkeySign bool     `opt:"verify_master_pubkey_sign" doc:"Trust a master key that the signing key has signed."`
	AlwaysVerifySignature  bool     `opt:"always_verify_signature" doc:"Check that signature even for the pinned key."`
	MasterSignKeyName      string   `opt:"master_sign_key_name" default:"master_sign" doc:"Name of the signing key in pki_dir, without .pub."`
	SignPubMessages        bool     `opt:"sign_pub_messages" doc:"Drop jobs that the master has not signed."`
	MinionSignMessages     bool     `opt:"minion_sign_messages" doc:"Sign every request."`
	OpenMode               bool     `opt:"open_mode,exact" doc:"Trust any master key."`
	Keysize                int      `opt:"keysize" default:"2048" doc:"Bits of a new minion key."`
	EncryptionAlgorithm    string   `opt:"encryption_algorithm" default:"OAEP-SHA1" oneof:"OAEP-SHA1 OAEP-SHA224" doc:"RSA encryption scheme."`
	SigningAlgorithm       string   `opt:"signing_algorithm" default:"PKCS1v15-SHA1" oneof:"PKCS1v15-SHA1 PKCS1v15-SHA224" doc:"RSA signature scheme."`
	AutosignGrains         []string `opt:"autosign_grains" doc:"Grains sent at sign-in, for a master that accepts keys by them."`

	AuthTimeout           time.Duration `opt:"auth_timeout" default:"5" doc:"Seconds to wait for the answer to a sign-in."`
	AuthTries             int           `opt:"auth_tries" default:"7" doc:"Sign-ins that salt-call sends to a lone silent master."`
	AcceptanceWaitTime    time.Duration `opt:"acceptance_wait_time" default:"10" doc:"Seconds between sign-ins while the key is not accepted."`
	AcceptanceWaitTimeMax time.Duration `opt:"acceptance_wait_time_max" default:"0" doc:"If set, that wait doubles up to this many seconds."`
	RejectedRetry         bool          `opt:"rejected_retry" doc:"Keep trying after the key is rejected, instead of exiting."`
	RetryDNS              time.Duration `opt:"retry_dns" default:"30" doc:"Most seconds between attempts to resolve a master's name."`
	RandomReauthDelay     time.Duration `opt:"random_reauth_delay" default:"10" doc:"Most extra seconds, drawn at random, before trying again a lone master that was too busy to answer."`
	RandomStartupDelay    time.Duration `opt:"random_startup_delay" default:"0" doc:"Most seconds to wait before the first sign-in."`
	ReconDefault          time.Duration `opt:"recon_default,ms" default:"1000" doc:"Milliseconds to wait once every master has failed; doubles each round."`
	ReconMax              time.Duration `opt:"recon_max,ms" default:"10000" doc:"Most milliseconds of that wait."`
	ReconRandomize        bool          `opt:"recon_randomize" default:"true" doc:"Draw that wait at random, so that a fleet does not return at once."`
	ReturnRetryTimer      time.Duration `opt:"return_retry_timer" default:"5" doc:"The larger of this and the next is the seconds to wait for a return to be acknowledged."`
	ReturnRetryTimerMax   time.Duration `opt:"return_retry_timer_max" default:"10" doc:"See return_retry_timer."`
	ReturnRetryTries      int           `opt:"return_retry_tries" default:"3" doc:"Tries by salt-call to deliver its return. The daemon never gives up."`
	RequestChannelTimeout time.Duration `opt:"request_channel_timeout" default:"60" doc:"Seconds to wait for pillar or a file."`
	RequestChannelTries   int           `opt:"request_channel_tries" default:"3" doc:"Tries for pillar or a file."`
	PingInterval          time.Duration `opt:"ping_interval,minutes" default:"0" doc:"Minutes between minion_ping events."`
	TCPKeepalive          bool          `opt:"tcp_keepalive" default:"true" doc:"Use TCP keepalive."`
	TCPKeepaliveIdle      time.Duration `opt:"tcp_keepalive_idle" default:"300" doc:"Idle seconds before the first probe."`
	TCPKeepaliveIntvl     time.Duration `opt:"tcp_keepalive_intvl" default:"-1" doc:"Seconds between probes; -1 for the system's value."`
	TCPKeepaliveCnt       int           `opt:"tcp_keepalive_cnt" default:"-1" doc:"Lost probes that end a connection; -1 for the system's value."`

	JIDQueueHWM      int      `opt:"minion_jid_queue_hwm" default:"100" doc:"Job ids remembered so that none runs twice; at least 4096 are."`
	ProcessCountMax  int      `opt:"process_count_max" default:"-1" doc:"Jobs that run at once; -1 means 256."`
	DisableModules   []string `opt:"disable_modules" default:"[]" doc:"Modules or functions to leave out."`
	WhitelistModules []string `opt:"whitelist_modules" default:"[]" doc:"If set, the only modules or functions offered."`
	CmdSafe          bool     `opt:"cmd_safe" default:"true" doc:"False gives the cmd functions a shell unless they say otherwise."`
	CmdBlacklistGlob []string `opt:"cmd_blacklist_glob" doc:"Command lines that cmd functions refuse."`
	CmdWhitelistGlob []string `opt:"cmd_whitelist_glob" doc:"If set, the only command lines that cmd functions run."`

	Grains             *value.Dict   `opt:"grains" default:"{}" doc:"Grains that override detected ones and the grains file."`
	GrainsDeepMerge    bool          `opt:"grains_deep_merge" doc:"Merge custom grains key by key."`
	GrainsBlacklist    []string      `opt:"grains_blacklist" default:"[]" doc:"Globs of grains to leave out."`
	GrainsRefreshEvery time.Duration `opt:"grains_refresh_every,minutes" default:"0" doc:"Minutes between detections."`
	EnableFQDNsGrains  bool          `opt:"enable_fqdns_grains" doc:"Look up the name of every address for the fqdns grain."`
	EnableGPUGrains    bool          `opt:"enable_gpu_grains" default:"true" doc:"Ask lspci for the gpus grain."`
	StartEventGrains   []string      `opt:"start_event_grains" default:"[]" doc:"Grains added to the start event."`
	LegacyStartEvents  bool          `opt:"enable_legacy_startup_events" default:"true" doc:"Also fire minion_start."`

	StartupStates string        `opt:"startup_states" default:"" doc:"What to apply at start: highstate, sls or top."`
	SLSList       []string      `opt:"sls_list" default:"[]" doc:"States for startup_states: sls."`
	TopFile       string        `opt:"top_file" default:"" doc:"Top file for startup_states: top."`
	Schedule      *value.Dict   `opt:"schedule" default:"{}" doc:"Scheduled jobs, by name."`
	Beacons       *value.Dict   `opt:"beacons" default:"{}" doc:"Beacons, by name."`
	LoopInterval  time.Duration `opt:"loop_interval" default:"1" doc:"Seconds between looks at beacons that set no interval."`
	MineEnabled   bool          `opt:"mine_enabled" default:"true" doc:"Send mine_functions to the master."`
	MineFunctions *value.Dict   `opt:"mine_functions" doc:"Functions whose results go to the mine."`
	MineInterval  time.Duration `opt:"mine_interval,minutes" default:"60" doc:"Minutes between mine updates."`

	FileClient         string   `opt:"file_client" default:"remote" oneof:"remote local" doc:"local takes files and pillar from this host."`
	UseMasterWhenLocal bool     `opt:"use_master_when_local" doc:"With local files, still talk to a master."`
	FileRoots          Roots    `opt:"file_roots" default:"{base: [/srv/salt, /srv/spm/salt]}" doc:"State folders by environment, for file_client: local."`
	PillarRoots        Roots    `opt:"pillar_roots" default:"{base: [/srv/pillar, /srv/spm/pillar]}" doc:"Pillar folders by environment, for file_client: local."`
	FileserverBackend  []string `opt:"fileserver_backend" default:"[roots]" doc:"Sources of salt:// without a master: roots and gitfs."`
	FileIgnoreGlob     []string `opt:"file_ignore_glob" default:"[]" doc:"Globs of local files not served."`
	FileIgnoreRegex    []string `opt:"file_ignore_regex" default:"[]" doc:"Patterns of local files not served."`
	FollowSymlinks     bool     `opt:"fileserver_followsymlinks" default:"true" doc:"Serve what local links point to."`
	IgnoreSymlinks     bool     `opt:"fileserver_ignoresymlinks" doc:"Leave local links out."`
	ExtensionModules   string   `opt:"extension_modules,path" default:"" doc:"Folder of synced extensions; extmods in cachedir if unset."`
	ModuleDirs         []string `opt:"module_dirs" default:"[]" doc:"Further folders of executable modules."`
	StatesDirs         []string `opt:"states_dirs" default:"[]" doc:"Further folders of executable states."`
	GrainsDirs         []string `opt:"grains_dirs" default:"[]" doc:"Further folders of executable grains."`
	CleanModules       bool     `opt:"clean_dynamic_modules" default:"true" doc:"Remove extensions that the master no longer serves."`
	AutoloadModules    bool     `opt:"autoload_dynamic_modules" default:"true" doc:"Sync extensions before a highstate."`

	Saltenv              string      `opt:"saltenv" doc:"The only environment that states come from."`
	Environment          string      `opt:"environment" doc:"Older name of saltenv."`
	LockSaltenv          bool        `opt:"lock_saltenv" doc:"Refuse a saltenv argument."`
	Pillarenv            string      `opt:"pillarenv" doc:"The only environment that pillar comes from."`
	PillarenvFromSaltenv bool        `opt:"pillarenv_from_saltenv" doc:"Take pillarenv from saltenv."`
	PillarMergeStrategy  string      `opt:"pillar_source_merging_strategy" default:"smart" doc:"How local pillar files merge."`
	PillarMergeLists     bool        `opt:"pillar_merge_lists" doc:"Merge lists in local pillar instead of replacing them."`
	PillarIncludesWin    bool        `opt:"pillar_includes_override_sls" doc:"Let a local pillar include beat its includer."`
	PillarRaiseOnMissing bool        `opt:"pillar_raise_on_missing" doc:"Make pillar.get fail for a missing key with no default."`
	PassToExtPillars     []string    `opt:"pass_to_ext_pillars" doc:"Options sent to the master's external pillars."`
	Nodegroups           *value.Dict `opt:"nodegroups" doc:"Named targets, for local top files."`

	Renderer          string      `opt:"renderer" default:"jinja|yaml" doc:"Renderers for a file with no #! line."`
	RendererWhitelist []string    `opt:"renderer_whitelist" default:"[]" doc:"If set, the only renderers that may be used."`
	RendererBlacklist []string    `opt:"renderer_blacklist" default:"[]" doc:"Renderers that may not be used."`
	JinjaEnv          *value.Dict `opt:"jinja_env" doc:"Jinja settings for file templates."`
	JinjaSLSEnv       *value.Dict `opt:"jinja_sls_env" doc:"Jinja settings for state and pillar files."`
	JinjaTrimBlocks   bool        `opt:"jinja_trim_blocks" doc:"Drop the newline after a Jinja block."`
	JinjaLstripBlocks bool        `opt:"jinja_lstrip_blocks" doc:"Drop the indent before a Jinja block."`
	AllowUndefined    bool        `opt:"allow_undefined" doc:"Let templates print undefined variables."`

	StateTop        string   `opt:"state_top" default:"top.sls" doc:"Name of the top file."`
	StateTopSaltenv string   `opt:"state_top_saltenv" doc:"The only environment whose top file counts."`
	TopMerging      string   `opt:"top_file_merging_strategy" default:"merge" doc:"How top files combine: merge, same or merge_all."`
	EnvOrder        []string `opt:"env_order" default:"[]" doc:"Order in which top files merge."`
	DefaultTop      string   `opt:"default_top" default:"base" doc:"Environment whose top file stands in for a missing one."`
	StateAutoOrder  bool     `opt:"state_auto_order" default:"true" doc:"Run states in the order written."`
	StateEvents     bool     `opt:"state_events" doc:"Fire an event after each state."`
	StateQueue      any      `opt:"state_queue" default:"false" doc:"Wait for a running state run instead of failing."`
	Failhard        bool     `opt:"failhard" doc:"Stop a run at the first failed state."`
	Test            bool     `opt:"test" doc:"Make state runs dry unless they say test=False."`
	BackupMode      string   `opt:"backup_mode" default:"" doc:"minion keeps a copy of each replaced file."`

	MasterTopsFirst       bool        `opt:"master_tops_first" doc:"Put the states of master_tops before those of the top file."`
	StateMaxParallel      int         `opt:"state_max_parallel" default:"0" doc:"Most parallel states at once; 0 means 256."`
	DisabledRequisites    []string    `opt:"disabled_requisites" default:"[]" doc:"Requisites that are not followed."`
	GlobalStateConditions *value.Dict `opt:"global_state_conditions" doc:"Compound targets by state, module or *. A state that has some runs only if one matches."`

	HTTPConnectTimeout time.Duration `opt:"http_connect_timeout" default:"20" doc:"Seconds to connect to a web server."`
	HTTPRequestTimeout time.Duration `opt:"http_request_timeout" default:"3600" doc:"Seconds for a whole download."`
	HTTPMaxBody        int           `opt:"http_max_body" default:"107374182400" doc:"Most bytes of a download."`
	ProxyHost          string        `opt:"proxy_host" default:"" doc:"HTTP proxy for downloads."`
	ProxyPort          int           `opt:"proxy_port" default:"0" doc:"Its port."`
	ProxyUsername      string        `opt:"proxy_username" default:"" doc:"Its user."`
	ProxyPassword      string        `opt:"proxy_password" default:"" doc:"Its password."`
	NoProxy            []string      `opt:"no_proxy" doc:"Hosts reached without the proxy."`
}

func minionRefusals() []Refusal {
	const remove = "; remove it, or keep this host on salt-minion"
	return []Refusal{
		{"transport", []any{"zeromq"}, "the minion speaks only zeromq" + remove},
		{"ssl", nil, "TLS belongs to the tcp transport" + remove},
		{"fips_mode", nil, "the minion has no FIPS mode" + remove},
		{"sudo_user", nil, "jobs run as the minion's user" + remove},
		{"module_executors", []any{value.NewList("direct_call")}, "there are no executors" + remove},
		{"id_function", nil, "set id instead"},
		{"append_minionid_config_dirs", nil, "set pki_dir, cachedir and pidfile instead"},
		{"discovery", nil, "set master instead"},
		{"providers", nil, "back ends follow the os_family grain" + remove},
		{"extmod_whitelist", nil, "extensions are synced without a filter" + remove},
		{"extmod_blacklist", nil, "extensions are synced without a filter" + remove},
	}
}

// LoadMinion reads a minion's configuration. ID is empty if no option sets it;
// the caller then finds one and passes it to SetID.
func LoadMinion(src Source) (*Minion, error) {
	m := &Minion{}
	if err := Load(m, RoleMinion, src, minionRefusals()...); err != nil {
		return nil, err
	}
	if m.Saltenv == "" && m.Environment != "" {
		m.Saltenv = m.Environment
		m.Opts.Set("saltenv", m.Saltenv)
	}
	if m.ExtensionModules == "" {
		m.ExtensionModules = filepath.Join(m.Cachedir, "extmods")
	}
	m.Opts.Update(value.NewDict("extension_modules", m.ExtensionModules,
		"file_roots", m.FileRoots.Dict(), "pillar_roots", m.PillarRoots.Dict()))
	if m.Keysize < 2048 {
		return nil, m.Errorf("keysize", "is %d; use 2048 or more", m.Keysize)
	}
	if len(m.Masters) == 0 && m.HasMaster() {
		return nil, m.Errorf("master", "is empty; name a master, or set file_client: local")
	}
	if m.FileClient == "local" && value.Truth(m.Given.Get("master_tops")) {
		return nil, &OptionError{
			Where: m.Where("master_tops"), Option: "master_tops", Unsupported: true,
			Problem: "is not supported without a master; remove it, or keep this host on salt-minion",
		}
	}
	if m.ID != "" {
		m.SetID(m.ID)
	}
	return m, nil
}

// SetID sets the id, with append_domain applied.
func (m *Minion) SetID(id string) {
	if m.AppendDomain != "" && !strings.HasSuffix(id, m.AppendDomain) && !strings.HasSuffix(id, ".") {
		id += "." + m.AppendDomain
	}
	m.ID = id
	m.Opts.Set("id", id)
}

// HasMaster reports whether the minion talks to a master at all.
func (m *Minion) HasMaster() bool {
	return m.MasterType != "disable" && (m.FileClient != "local" || m.UseMasterWhenLocal)
}

// LocalFiles reports whether files and pillar come from this host.
func (m *Minion) LocalFiles() bool { return m.FileClient == "local" || m.MasterType == "disable" }
