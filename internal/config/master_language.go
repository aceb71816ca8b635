package config

import (
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// MasterLanguage holds the master's options for templates and pillar. The
// compilers read them from Opts; declaring them here checks and documents them.
type MasterLanguage struct {
	Renderer          string      `opt:"renderer" default:"jinja|yaml" doc:"Renderers of a file with no #! line."`
	RendererWhitelist []string    `opt:"renderer_whitelist" default:"[]" doc:"If set, the only renderers that the master uses."`
	RendererBlacklist []string    `opt:"renderer_blacklist" default:"[]" doc:"Renderers that it does not use."`
	JinjaEnv          *value.Dict `opt:"jinja_env" default:"{}" doc:"Jinja settings for templates."`
	JinjaSLSEnv       *value.Dict `opt:"jinja_sls_env" default:"{}" doc:"Jinja settings for SLS files."`
	JinjaLstripBlocks bool        `opt:"jinja_lstrip_blocks" doc:"Older form of lstrip_blocks in both."`
	JinjaTrimBlocks   bool        `opt:"jinja_trim_blocks" doc:"Older form of trim_blocks in both."`
	AllowUndefined    bool        `opt:"allow_undefined" doc:"Let templates print undefined variables."`
	Grains            *value.Dict `opt:"grains" default:"{}" doc:"Grains of the master's own host, over the detected ones."`

	PillarRoots          Roots    `opt:"pillar_roots" default:"{base: [/srv/pillar, /srv/spm/pillar]}" doc:"Folders of pillar files, by environment."`
	Pillarenv            string   `opt:"pillarenv" doc:"The only environment that pillar comes from, unless a minion names one."`
	PillarenvFromSaltenv bool     `opt:"pillarenv_from_saltenv" doc:"Take a minion's pillarenv from its saltenv."`
	PillarMergeStrategy  string   `opt:"pillar_source_merging_strategy" default:"smart" doc:"How pillar files and sources merge: smart, recurse, aggregate, overwrite or none."`
	PillarMergeLists     bool     `opt:"pillar_merge_lists" doc:"Merge lists instead of replacing them."`
	PillarIncludesWin    bool     `opt:"pillar_includes_override_sls" doc:"Let a pillar include beat its includer."`
	PillarRaiseOnMissing bool     `opt:"pillar_raise_on_missing" doc:"Make pillar.get fail for a missing key with no default."`
	PillarCache          bool     `opt:"pillar_cache" doc:"Keep each minion's pillar in memory."`
	PillarCacheTTL       int      `opt:"pillar_cache_ttl" default:"3600" doc:"Seconds to keep it."`
	OnDemandExtPillar    []string `opt:"on_demand_ext_pillar" default:"[libvirt, virtkey]" doc:"Sources that a minion may ask for with pillar.ext."`

	Sources
	MasterSSH

	FileserverEvents    bool          `opt:"fileserver_events" doc:"Fire salt/fileserver/BACKEND/update after each update."`
	RootsUpdateInterval time.Duration `opt:"roots_update_interval" default:"60" doc:"Seconds between two such events for roots."`
	MasterTops          *value.Dict   `opt:"master_tops" default:"{}" doc:"What else assigns states to minions: a program under ext_nodes, or modules in Python."`
}

func languageRefusals() []Refusal { return nil }
