package config

import (
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// MasterAccess holds the options that say who may run what, how they log in, and how salt-api serves them.
type MasterAccess struct {
	Peer                  *value.Dict `opt:"peer" doc:"Which minions may run which functions on others."`
	PeerRun               *value.Dict `opt:"peer_run" doc:"Which minions may run which runners."`
	PublisherACL          *value.Dict `opt:"publisher_acl" doc:"What the users of the master's host may run."`
	PublisherACLBlacklist *value.Dict `opt:"publisher_acl_blacklist" doc:"users who may run no job, and modules that nobody may run."`
	SudoACL               bool        `opt:"sudo_acl" doc:"Hold the jobs of sudo salt to the grants that publisher_acl gives the real user."`
	ExternalAuth          *value.Dict `opt:"external_auth" doc:"What the users of each kind of login may run."`
	PermissiveACL         bool        `opt:"permissive_acl" doc:"Also give the grants of '*' to users who have an entry of their own."`

	TokenExpire             time.Duration `opt:"token_expire" default:"43200" doc:"Seconds for which a token is good."`
	TokenExpireUserOverride any           `opt:"token_expire_user_override" default:"false" doc:"Who may ask for another life: True, or lists of users by kind of login."`
	TokenFile               string        `opt:"token_file" doc:"Where -T keeps the token; by default salt_token in ~/.config/salt if that folder exists, or else in the home folder."`
	KeepACLInToken          bool          `opt:"keep_acl_in_token" doc:"Let a token keep the grants that the rest service supplied."`
	SharedSecret            string        `opt:"sharedsecret" doc:"The password of every sharedsecret login."`

	PAMService   string `opt:"auth.pam.service" default:"login" doc:"The PAM service that checks passwords."`
	PAMProgram   string `opt:"auth.pam.program" doc:"Path of natron-pam; by default beside the binary, or on PATH. Natron's own."`
	PAMConfigDir string `opt:"auth.pam.config_dir" doc:"Folder of that service's file, in place of /etc/pam.d. Natron's own."`
	LDAP

	NetapiEnableClients []string      `opt:"netapi_enable_clients" default:"[]" doc:"The clients that salt-api serves."`
	RestTimeout         time.Duration `opt:"rest_timeout" default:"300" doc:"Seconds that salt-api waits for a runner."`
	APIPidfile          string        `opt:"api_pidfile,path" default:"/var/run/salt-api.pid" doc:"salt-api's pid file."`
	APILogfile          string        `opt:"api_logfile,path" default:"/var/log/salt/api" doc:"salt-api's log file."`
	REST                REST          `opt:"rest_cherrypy"`
}

// LDAP holds the options of the ldap login.
type LDAP struct {
	URI      string `opt:"auth.ldap.uri" doc:"Servers to try in turn, joined by spaces. It stands in for server, port and tls."`
	Server   string `opt:"auth.ldap.server" default:"localhost" doc:"The server."`
	Port     string `opt:"auth.ldap.port" default:"389" doc:"Its port."`
	TLS      bool   `opt:"auth.ldap.tls" doc:"Connect with ldaps."`
	StartTLS bool   `opt:"auth.ldap.starttls" doc:"Upgrade the connection with StartTLS."`
	NoVerify bool   `opt:"auth.ldap.no_verify" doc:"Do not check the server's certificate."`
	CAFile   string `opt:"auth.ldap.ca_file" doc:"CA file for that certificate; by default the system's. Natron's own."`

	BaseDN string `opt:"auth.ldap.basedn" doc:"Where searches start."`
	Scope  int    `opt:"auth.ldap.scope" default:"2" doc:"Depth of the search for a user: 0, 1, or 2 for the whole tree."`
	BindDN string `opt:"auth.ldap.binddn" doc:"With bindpw, the account that searches. Without, a template for the user's own name."`
	BindPW string `opt:"auth.ldap.bindpw" doc:"That account's password."`
	Filter string `opt:"auth.ldap.filter" doc:"Template of the search for a user."`

	Anonymous       bool `opt:"auth.ldap.anonymous" doc:"Has no effect alone."`
	ByGroupOnly     bool `opt:"auth.ldap.auth_by_group_membership_only" doc:"Has no effect alone. With anonymous, Salt checks no password, and Natron does not start."`
	ActiveDirectory bool `opt:"auth.ldap.activedirectory" doc:"Find groups by their member attribute."`
	FreeIPA         bool `opt:"auth.ldap.freeipa" doc:"Find groups with group_basedn and group_filter."`

	AccountAttribute string `opt:"auth.ldap.accountattributename" default:"memberUid" doc:"Attribute that holds a user's name."`
	GroupAttribute   string `opt:"auth.ldap.groupattribute" default:"memberOf" doc:"Attribute that ties users to groups."`
	GroupOU          string `opt:"auth.ldap.groupou" default:"Groups" doc:"Unit below basedn that holds the groups."`
	GroupClass       string `opt:"auth.ldap.groupclass" default:"posixGroup" doc:"Class of a group."`
	PersonType       string `opt:"auth.ldap.persontype" default:"person" doc:"Class of a user, under activedirectory."`
	GroupBaseDN      string `opt:"auth.ldap.group_basedn" doc:"Where groups are, under freeipa."`
	GroupFilter      string `opt:"auth.ldap.group_filter" doc:"Template of the search for them."`
}

// REST holds the options of the rest_cherrypy block.
type REST struct {
	Host       string `opt:"host" default:"0.0.0.0" doc:"Address to listen on."`
	Port       int    `opt:"port" doc:"Port to listen on. It must be set."`
	SSLCert    string `opt:"ssl_crt" doc:"The certificate."`
	SSLKey     string `opt:"ssl_key" doc:"Its key."`
	SSLChain   string `opt:"ssl_chain" doc:"Certificates to send after it."`
	DisableSSL bool   `opt:"disable_ssl" doc:"Serve plain HTTP, which shows passwords to the network."`
	RootPrefix string `opt:"root_prefix" default:"/" doc:"Path below which everything is served."`

	EnableSessions     bool        `opt:"enable_sessions" default:"true" doc:"Serve /login, /logout, /minions and /jobs."`
	EnableConsole      bool        `opt:"enable_console" default:"true" doc:"Serve the web console at /console. It needs enable_sessions. Natron's own."`
	WebhookURL         string      `opt:"webhook_url" default:"/hook" doc:"Path of the webhooks."`
	WebhookDisableAuth bool        `opt:"webhook_disable_auth" doc:"Take webhooks without a token."`
	StatsDisableAuth   bool        `opt:"stats_disable_auth" doc:"Serve /stats without a token."`
	AuthorizedIPs      []string    `opt:"authorized_ips" doc:"The only addresses that are served."`
	APIACL             *value.Dict `opt:"api_acl" doc:"Under users, the addresses from which each user is served."`
	CORSOrigin         []string    `opt:"cors_origin" doc:"Other origins whose pages may use the session cookie. Natron's own."`

	App        string `opt:"app" doc:"A page to serve to browsers."`
	AppPath    string `opt:"app_path" default:"/app" doc:"Its path."`
	Static     string `opt:"static" doc:"A folder to serve."`
	StaticPath string `opt:"static_path" default:"/static" doc:"Its path."`
	Favicon    string `opt:"favicon" doc:"File for /favicon.ico."`

	LogAccessFile      string        `opt:"log_access_file" doc:"File that gets a line for each request."`
	MaxRequestBodySize int           `opt:"max_request_body_size" default:"1048576" doc:"Largest body, in bytes."`
	HeaderTimeout      time.Duration `opt:"header_timeout" default:"10" doc:"Seconds in which a request's header must arrive. Natron's own."`
	TransferTimeout    time.Duration `opt:"transfer_timeout" default:"30" doc:"Seconds in which its body must arrive, and for which a client may take no bytes. Natron's own."`
	MaxRequests        int           `opt:"max_requests" default:"1000" doc:"Most requests at work at once, streams apart. Natron's own."`
	MaxStreams         int           `opt:"max_streams" default:"2000" doc:"Most open /events streams. Natron's own."`
	MaxStreamsPerUser  int           `opt:"max_streams_per_user" default:"1000" doc:"The same for one user. Natron's own."`
}

func accessRefusals() []Refusal {
	return []Refusal{
		{"client_acl", nil, "rename it to publisher_acl"},
		{"client_acl_blacklist", nil, "rename it to publisher_acl_blacklist"},
		{"eauth_acl_module", nil, "grants come from external_auth and from the rest service only" + remove},
		{"auth.enable_expanded_auth_matching", nil, "one grant must cover all the minions of a job" + remove},
	}
}
