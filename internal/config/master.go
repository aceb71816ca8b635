package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Master is the configuration of the master and of the commands that talk to it.
type Master struct {
	Common
	MasterLanguage
	MasterAccess
	MasterEvents
	MasterSites
	reloads *reloads

	ID             string `opt:"id" doc:"The master's id; by default the host's name and _master."`
	MasterID       string `opt:"master_id" doc:"Sent with every job."`
	Interface      string `opt:"interface" default:"0.0.0.0" doc:"Address of the two ports for minions."`
	IPv6           bool   `opt:"ipv6" doc:"Also listen on IPv6 when interface is 0.0.0.0."`
	PublishPort    int    `opt:"publish_port" default:"4505" doc:"Port on which minions get jobs."`
	RetPort        int    `opt:"ret_port" default:"4506" doc:"Port for minions' requests."`
	MaxRequestSize int    `opt:"max_request_size" default:"128" doc:"Largest request from a minion, such as a return, in MiB. Natron's own."`

	MetricsListen         string `opt:"metrics_listen" doc:"HOST:PORT of /metrics, /healthz and /readyz; none if unset. Natron's own."`
	APIMetricsListen      string `opt:"api_metrics_listen" doc:"The same for salt-api."`
	SyndicMetricsListen   string `opt:"syndic_metrics_listen" doc:"The same for salt-syndic."`
	BridgeMetricsListen   string `opt:"bridge_metrics_listen" doc:"The same for a separate bridge."`
	ReactorsMetricsListen string `opt:"reactors_metrics_listen" doc:"The same for a separate process of reactors."`

	Bus     Bus     `opt:"bus"`
	Reports Reports `opt:"reports"`

	Keysize                  int           `opt:"keysize" default:"2048" doc:"Bits of a new key."`
	KeyPass                  string        `opt:"key_pass" doc:"Passphrase of the master's key."`
	SigningKeyPass           string        `opt:"signing_key_pass" doc:"Passphrase of the signing key."`
	MasterSignPubkey         bool          `opt:"master_sign_pubkey" doc:"Send a signature of the master's key at sign-in."`
	MasterSignKeyName        string        `opt:"master_sign_key_name" default:"master_sign" doc:"Name of the signing key in pki_dir."`
	MasterUsePubkeySignature bool          `opt:"master_use_pubkey_signature" doc:"Send a stored signature instead of making one."`
	MasterPubkeySignature    string        `opt:"master_pubkey_signature" default:"master_pubkey_signature" doc:"File in pki_dir that holds it."`
	SignPubMessages          bool          `opt:"sign_pub_messages" default:"true" doc:"Sign every job."`
	PublishSigningAlgorithm  string        `opt:"publish_signing_algorithm" default:"PKCS1v15-SHA1" oneof:"PKCS1v15-SHA1 PKCS1v15-SHA224" doc:"Scheme of that signature."`
	RequireMinionSign        bool          `opt:"require_minion_sign_messages" doc:"Drop returns that are not signed."`
	DropSignatureFail        bool          `opt:"drop_messages_signature_fail" doc:"Drop returns whose signature is wrong."`
	MinimumAuthVersion       int           `opt:"minimum_auth_version" default:"3" doc:"Oldest protocol served. Under 2, any accepted minion can pose as another. Older ones are never served."`
	RequestServerTTL         time.Duration `opt:"request_server_ttl" default:"0" doc:"Refuse requests older than this many seconds; 0 for no limit."`

	AutoAccept               bool          `opt:"auto_accept,exact" doc:"Accept every new key."`
	OpenMode                 bool          `opt:"open_mode,exact" doc:"Accept every key, also in place of another."`
	AutosignFile             string        `opt:"autosign_file,path" doc:"File of ids, globs or regular expressions to accept."`
	AutorejectFile           string        `opt:"autoreject_file,path" doc:"The same, to reject."`
	AutosignGrainsDir        string        `opt:"autosign_grains_dir,path" doc:"Folder with a file for each grain, listing the values to accept."`
	AutosignTimeout          time.Duration `opt:"autosign_timeout,minutes" default:"120" doc:"Minutes for which a file in minions_autosign counts."`
	PermissivePKIAccess      bool          `opt:"permissive_pki_access" doc:"Honour those files although their group may write them."`
	AuthEvents               bool          `opt:"auth_events" default:"true" doc:"Fire salt/auth at each sign-in."`
	AuthEventsAutosignGrains []string      `opt:"auth_events_autosign_grains" doc:"Outcomes whose event also holds the grains that were sent."`
	MaxMinions               int           `opt:"max_minions" doc:"Most minions connected at once; 0 for no limit."`
	RotateAESKey             bool          `opt:"rotate_aes_key" default:"true" doc:"Change the fleet key when a key is deleted or rejected."`
	PingOnRotate             bool          `opt:"ping_on_rotate" doc:"Have minions fetch a new fleet key at once, not at the next job."`
	PublishSession           time.Duration `opt:"publish_session" default:"86400" doc:"Seconds between changes of the fleet key; 0 for never."`
	AllowMinionKeyRevoke     bool          `opt:"allow_minion_key_revoke" default:"true" doc:"Let a minion delete its own key."`
	PreserveMinionCache      bool          `opt:"preserve_minion_cache" doc:"Keep a minion's grains, pillar and mine when its key is deleted."`

	MineGet               *value.Dict   `opt:"mine_get" doc:"Which minions may read which mine functions; all, if unset."`
	MinionDataCache       bool          `opt:"minion_data_cache" default:"true" doc:"Store grains, pillar and mine. Without it, a target by grains or pillar asks the minions each time."`
	MinionDataCacheEvents bool          `opt:"minion_data_cache_events" default:"true" doc:"Fire minion/refresh/ID at each pillar request."`
	EnforceMineCache      bool          `opt:"enforce_mine_cache" doc:"Store the mine even without minion_data_cache."`
	PresenceEvents        bool          `opt:"presence_events" doc:"Fire salt/presence events."`
	LoopInterval          time.Duration `opt:"loop_interval" default:"60" doc:"Seconds between presence events, and between full looks at the key folders."`
	Nodegroups            *value.Dict   `opt:"nodegroups" default:"{}" doc:"Named compound targets."`

	Timeout          time.Duration `opt:"timeout" default:"5" doc:"Seconds before silent minions are asked about a job, and for which a reconnecting one can still get it."`
	GatherJobTimeout time.Duration `opt:"gather_job_timeout" default:"10" doc:"Seconds that they have to answer."`
	JobCache         bool          `opt:"job_cache" default:"true" doc:"Store returns. Without it they stay in memory for five minutes, for whoever waits."`
	KeepJobsSeconds  time.Duration `opt:"keep_jobs_seconds" default:"86400" doc:"Seconds for which jobs, returns and events are kept; 0 for no limit."` //nolint:staticcheck // named after the option
	KeepJobs         time.Duration `opt:"keep_jobs,hours" default:"24" doc:"The same in hours; it counts if it is set."`
	ShowJID          bool          `opt:"show_jid" doc:"Print each job's id."`
	ShowTimeout      bool          `opt:"show_timeout" default:"true" doc:"Show the minions that did not return."`
	CLISummary       bool          `opt:"cli_summary" doc:"Print a summary after each job."`
	BatchSafeLimit   int           `opt:"batch_safe_limit" doc:"Run in batches when a target has this many minions; 0 for never."`
	BatchSafeSize    string        `opt:"batch_safe_size" default:"8" doc:"Size of those batches."`
	SaltCPChunkSize  int           `opt:"salt_cp_chunk_size" default:"65536" doc:"Bytes in each job of salt-cp --chunked."`

	FileRoots                Roots    `opt:"file_roots" default:"{base: [/srv/salt, /srv/spm/salt]}" doc:"Folders served as salt://, by environment."`
	FileserverBackend        []string `opt:"fileserver_backend" default:"[roots]" doc:"Sources of salt://, in order."`
	FileIgnoreGlob           []string `opt:"file_ignore_glob" doc:"Files not to serve."`
	FileIgnoreRegex          []string `opt:"file_ignore_regex" doc:"The same, as regular expressions."`
	FileserverFollowSymlinks bool     `opt:"fileserver_followsymlinks" default:"true" doc:"Serve what a link points to, even outside the roots."`
	FileserverIgnoreSymlinks bool     `opt:"fileserver_ignoresymlinks" doc:"Serve no links."`
	FileBufferSize           int      `opt:"file_buffer_size" default:"1048576" doc:"Bytes of a file in each reply."`
	FileRecv                 bool     `opt:"file_recv" doc:"Let minions push files to cachedir."`
	MinionfsEnv              string   `opt:"minionfs_env" default:"base" doc:"Environment in which the minionfs back end serves pushed files."`
	MinionfsMountpoint       string   `opt:"minionfs_mountpoint" default:"" doc:"Where they appear below salt://."`
	MinionfsWhitelist        []string `opt:"minionfs_whitelist" default:"[]" doc:"The only minions whose files it serves, as globs or regular expressions."`
	MinionfsBlacklist        []string `opt:"minionfs_blacklist" default:"[]" doc:"Minions whose files it does not serve."`
	FileRecvMaxSize          int      `opt:"file_recv_max_size" default:"100" doc:"Largest pushed file, in MiB."`

	StateTop               string   `opt:"state_top" default:"top.sls" doc:"Name of the top file."`
	StateTopSaltenv        *string  `opt:"state_top_saltenv" doc:"The only environment whose top file minions read."`
	TopFileMergingStrategy string   `opt:"top_file_merging_strategy" default:"merge" doc:"How minions merge top files."`
	EnvOrder               []string `opt:"env_order" default:"[]" doc:"Order in which they do."`
	DefaultTop             string   `opt:"default_top" default:"base" doc:"Environment whose top file serves those without one."`
	Failhard               bool     `opt:"failhard" doc:"Stop a state run, or a batch, at the first failure."`
	StateAutoOrder         bool     `opt:"state_auto_order" default:"true" doc:"Run states in the order written."`
	StateEvents            bool     `opt:"state_events" doc:"Have minions fire an event for each state."`
	StateMaxParallel       int      `opt:"state_max_parallel" default:"0" doc:"Most parallel states of an orchestration at once; 0 means 256."`
	StateAggregate         any      `opt:"state_aggregate" default:"false" doc:"Passed on to minions."`
}

// Bus holds the options of Natron's own bus block.
type Bus struct {
	MaxSize          int      `opt:"max_size" default:"4096" doc:"Most MiB of jobs, returns and events; the oldest go first."`
	Listen           string   `opt:"listen" doc:"HOST:PORT of this master in a cluster."`
	Peers            []string `opt:"peers" doc:"The bus.listen addresses of the masters. The list may include this one."`
	RoutePort        int      `opt:"route_port" doc:"Port on which masters meet; by default each one's bus port plus 2000."`
	Advertise        string   `opt:"advertise" doc:"HOST:PORT at which others reach this master's route port, if it is behind a forwarder."`
	Name             string   `opt:"name" doc:"Name of this master in the cluster; by default the host's name and ret_port."`
	Site             string   `opt:"site" doc:"Name of this site; by default the id of its first accepted syndic, and top at the top."`
	Sites            []string `opt:"sites" doc:"Ids that may act as syndics, besides those of natron site accept."`
	Separate         []string `opt:"separate" doc:"Parts that this master leaves to processes of their own: bridge, reactors or both."`
	Credentials      string   `opt:"credentials" doc:"On a host with no master, the key from natron part add with which natron bridge or natron reactors dials bus.peers. natron-ca.pem lies beside it."`
	StoreURL         string   `opt:"store_url" doc:"Servers of a JetStream cluster to keep the streams on, joined by commas."`
	StoreCredentials string   `opt:"store_credentials" doc:"NATS credentials file for them."`
	StoreCA          string   `opt:"store_ca" doc:"CA file for their certificates; by default the system's."`
}

// Separates reports whether a part is left to processes of its own.
func (b Bus) Separates(part string) bool { return slices.Contains(b.Separate, part) }

const remove = "; remove it, or stay on salt-master"

func masterRefusals() []Refusal {
	return slices.Concat(languageRefusals(), accessRefusals(), []Refusal{
		{"transport", []any{"zeromq"}, "Natron speaks only zeromq to minions" + remove},
		{"transport_opts", nil, "Natron speaks only zeromq to minions" + remove},
		{"ssl", nil, "TLS belongs to the tcp transport" + remove},
		{"fips_mode", nil, "Natron has no FIPS mode" + remove},
		{"auth_mode", []any{1}, "only mode 1 is served" + remove},
		{"cluster_id", nil, "Natron's masters join through bus.listen and bus.peers instead"},
		{"keys.cache_driver", []any{"localfs_key"}, "keys are read from the folders of pki_dir only" + remove},
		{"enable_ssh_minions", nil, "jobs would not reach SSH hosts" + remove},
	})
}

// LoadMaster reads the configuration for a command.
func LoadMaster(src Source) (*Master, error) { return loadMaster(src, nil) }

// LoadMasterDaemon is LoadMaster, and also refuses the options that a master must not ignore.
func LoadMasterDaemon(src Source) (*Master, error) { return loadMaster(src, masterRefusals()) }

func loadMaster(src Source, refusals []Refusal) (*Master, error) {
	m := &Master{reloads: &reloads{}}
	if err := Load(m, RoleMaster, src, refusals...); err != nil {
		return nil, err
	}
	if m.ID == "" {
		host, _ := os.Hostname()
		m.ID = host + "_master"
	}
	if m.Given.Has("keep_jobs") && m.KeepJobs != 24*time.Hour {
		m.KeepJobsSeconds = m.KeepJobs
	}
	m.ExtensionModules = cmp.Or(m.ExtensionModules, m.usualExtensions())
	m.Opts.Set("extension_modules", m.ExtensionModules)
	m.Opts.Update(value.NewDict("id", m.ID, "file_roots", m.FileRoots.Dict(), "pillar_roots", m.PillarRoots.Dict()))
	if _, err := wire.HashNamed(m.HashType); err != nil {
		return nil, m.Errorf("hash_type", "is wrong: %v", err)
	}
	for _, limit := range []struct {
		option         string
		got, low, high int
	}{
		{"ret_port", m.RetPort, 1, 65535}, {"publish_port", m.PublishPort, 1, 65535}, {"keysize", m.Keysize, 2048, wire.MaxKeyBits},
		{"max_request_size", m.MaxRequestSize, 1, 1024}, {"file_buffer_size", m.FileBufferSize, 1, 64 << 20},
		{"salt_cp_chunk_size", m.SaltCPChunkSize, 1, 4 << 20}, {"bus:max_size", m.Bus.MaxSize, 4, 1 << 30},
		{"reports:max_size", m.Reports.MaxSize, 1, 1 << 30}, {"reports:audit_max_size", m.Reports.AuditMaxSize, 1, 1 << 30},
		{"reports:keep_days", m.Reports.KeepDays, 1, 3650}, {"reports:stale_after", int(m.Reports.StaleAfter.Seconds()), 0, 1 << 30},
		{"loop_interval", int(m.LoopInterval.Seconds()), 1, 1 << 30}, {"keep_jobs_seconds", int(m.KeepJobsSeconds.Seconds()), 0, 1 << 30},
	} {
		if limit.got < limit.low || limit.got > limit.high {
			return nil, m.Errorf(limit.option, "is %d; use %d to %d", limit.got, limit.low, limit.high)
		}
	}
	return m, nil
}

// usualExtensions returns the default of extension_modules. Salt's does not follow cachedir, so what Salt has synced
// may lie elsewhere.
func (m *Master) usualExtensions() string {
	own, salts := filepath.Join(m.Cachedir, "extmods"), m.Rooted("/var/cache/salt/master/extmods")
	if _, err := os.Stat(own); err == nil {
		return own
	}
	if _, err := os.Stat(salts); err == nil {
		return salts
	}
	return own
}

// StoreDir returns the folder of the master's store.
func (m *Master) StoreDir() string { return filepath.Join(m.Cachedir, "natron") }

// Keyring returns where the master's own keys are.
func (m *Master) Keyring() keyring.Options {
	o := keyring.Options{
		Dir: m.PKIDir, ID: m.ID, Bits: m.Keysize, Passphrase: m.KeyPass,
		Signed: m.MasterSignPubkey, SignKeyName: m.MasterSignKeyName, SignPassphrase: m.SigningKeyPass,
	}
	if m.MasterUsePubkeySignature {
		o.SignatureFile = m.MasterPubkeySignature
	}
	return o
}
