package config

// Sources are the options of pillar sources, decryption and git, which a master
// and a masterless minion share. Packages pillar, render and gitfs read them from Opts.
type Sources struct {
	ExtPillar             any    `opt:"ext_pillar" default:"[]" doc:"External pillar sources, in order."`
	ExtPillarFirst        bool   `opt:"ext_pillar_first" doc:"Run them before pillar_roots, whose templates and top file then see their data."`
	ExcludeExtPillar      any    `opt:"exclude_ext_pillar" doc:"Kinds of source to leave out."`
	PillarSafeRenderError bool   `opt:"pillar_safe_render_error" default:"true" doc:"Keep the cause of a pillar error in the log, and out of _errors."`
	PillarOpts            bool   `opt:"pillar_opts" doc:"Put this whole config, secrets included, in every pillar under the key master."`
	DecryptPillar         any    `opt:"decrypt_pillar" default:"[]" doc:"Paths in the finished pillar to decrypt."`
	DecryptDelimiter      string `opt:"decrypt_pillar_delimiter" default:":" doc:"Separator in those paths."`
	DecryptDefault        string `opt:"decrypt_pillar_default" default:"gpg" doc:"Renderer that decrypts them."`

	GPGKeydir             string `opt:"gpg_keydir" doc:"GnuPG home of the gpg renderer; by default gpgkeys in the config folder."`
	GPGDecryptMustSucceed bool   `opt:"gpg_decrypt_must_succeed" default:"true" doc:"False leaves a message encrypted where it cannot be decrypted."`
	GPGCache              bool   `opt:"gpg_cache" default:"true" doc:"Keep decrypted messages in memory, until the keys in gpg_keydir change."`
	GPGCacheTTL           int    `opt:"gpg_cache_ttl" default:"86400" doc:"Seconds to keep them."`

	GitfsRemotes        any     `opt:"gitfs_remotes" default:"[]" doc:"Repositories of the gitfs back end. Each may override the gitfs options below."`
	GitfsBase           string  `opt:"gitfs_base" default:"master" doc:"Branch, tag or commit that is the base environment."`
	GitfsRoot           string  `opt:"gitfs_root" doc:"Folder of the repository to serve."`
	GitfsMountpoint     string  `opt:"gitfs_mountpoint" doc:"Where it appears below salt://."`
	GitfsSaltenv        any     `opt:"gitfs_saltenv" default:"[]" doc:"A ref, root or mountpoint for single environments."`
	GitfsFallback       string  `opt:"gitfs_fallback" doc:"Ref that serves an environment with no branch or tag."`
	GitfsWhitelist      any     `opt:"gitfs_saltenv_whitelist" default:"[]" doc:"The only environments to serve, as globs or regular expressions."`
	GitfsBlacklist      any     `opt:"gitfs_saltenv_blacklist" default:"[]" doc:"Environments not to serve."`
	GitfsOnlyMapped     bool    `opt:"gitfs_disable_saltenv_mapping" doc:"Serve only base and the environments of gitfs_saltenv."`
	GitfsRefTypes       any     `opt:"gitfs_ref_types" doc:"Which of branch, tag and sha name an environment; by default all, in that order."`
	GitfsRefspecs       any     `opt:"gitfs_refspecs" doc:"What to fetch; by default all branches and tags."`
	GitfsUpdateInterval float64 `opt:"gitfs_update_interval" default:"60" doc:"Seconds between fetches."`
	GitfsUser           string  `opt:"gitfs_user" doc:"HTTPS user."`
	GitfsPassword       string  `opt:"gitfs_password" doc:"HTTPS password or token."`
	GitfsInsecureAuth   bool    `opt:"gitfs_insecure_auth" doc:"Allow that password over plain HTTP."`
	GitfsSSLVerify      bool    `opt:"gitfs_ssl_verify" default:"true" doc:"Check the server's certificate."`
	GitfsProxy          string  `opt:"gitfs_proxy" doc:"HTTP proxy."`
	GitfsPrivkey        string  `opt:"gitfs_privkey" doc:"SSH private key file."`
	GitfsPassphrase     string  `opt:"gitfs_passphrase" doc:"Its passphrase."`

	GitPillarBase           string  `opt:"git_pillar_base" default:"master" doc:"Branch that is the base pillar environment."`
	GitPillarBranch         string  `opt:"git_pillar_branch" default:"master" doc:"Branch of a remote that names none."`
	GitPillarEnv            string  `opt:"git_pillar_env" doc:"Pillar environment of every remote; by default its branch."`
	GitPillarRoot           string  `opt:"git_pillar_root" doc:"Folder of the repository that holds the top file."`
	GitPillarFallback       string  `opt:"git_pillar_fallback" doc:"Ref to use where the branch is missing."`
	GitPillarIncludes       bool    `opt:"git_pillar_includes" default:"true" doc:"Let remotes of one environment use each other's files."`
	GitPillarRefTypes       any     `opt:"git_pillar_ref_types" doc:"As gitfs_ref_types."`
	GitPillarRefspecs       any     `opt:"git_pillar_refspecs" doc:"As gitfs_refspecs."`
	GitPillarUpdateInterval float64 `opt:"git_pillar_update_interval" default:"60" doc:"As gitfs_update_interval."`
	GitPillarUser           string  `opt:"git_pillar_user" doc:"As gitfs_user."`
	GitPillarPassword       string  `opt:"git_pillar_password" doc:"As gitfs_password."`
	GitPillarInsecureAuth   bool    `opt:"git_pillar_insecure_auth" doc:"As gitfs_insecure_auth."`
	GitPillarSSLVerify      bool    `opt:"git_pillar_ssl_verify" default:"true" doc:"As gitfs_ssl_verify."`
	GitPillarProxy          string  `opt:"git_pillar_proxy" doc:"As gitfs_proxy."`
	GitPillarPrivkey        string  `opt:"git_pillar_privkey" doc:"As gitfs_privkey."`
	GitPillarPassphrase     string  `opt:"git_pillar_passphrase" doc:"As gitfs_passphrase."`
}
