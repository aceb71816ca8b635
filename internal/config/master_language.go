package config

import "github.com/natron-salt/natron/internal/value"

// MasterLanguage holds the master's options for templates and pillar. The
// compilers read them from Opts; declaring them here checks and documents them.
type MasterLanguage struct {
	Renderer          string      `opt:"renderer" default:"jinja|yaml" doc:"Renderers of a file with no #! line."`
	JinjaEnv          *value.Dict `opt:"jinja_env" default:"{}" doc:"Jinja settings for templates."`
	JinjaSLSEnv       *value.Dict `opt:"jinja_sls_env" default:"{}" doc:"Jinja settings for SLS files."`
	JinjaLstripBlocks bool        `opt:"jinja_lstrip_blocks" doc:"Older form of lstrip_blocks in both."`
	JinjaTrimBlocks   bool        `opt:"jinja_trim_blocks" doc:"Older form of trim_blocks in both."`
	PillarRoots       Roots       `opt:"pillar_roots" default:"{base: [/srv/pillar, /srv/spm/pillar]}" doc:"Folders of pillar files, by environment."`
	OnDemandExtPillar []string    `opt:"on_demand_ext_pillar" default:"[libvirt, virtkey]" doc:"Sources that a minion may ask for with pillar.ext."`
}

func languageRefusals() []Refusal {
	return []Refusal{
		{"master_tops", nil, "minions would miss the states it gives them; remove it, or stay on salt-master"},
	}
}
