package reactor

import (
	"fmt"

	"github.com/natron-salt/natron/reactors/internal/host"
)

// File is an SLS file that a rule would render.
type File struct{ Name, Path, Saltenv string }

// Files returns the SLS files of the configured rules, and the faults of the rules whose files cannot be used.
func Files(env host.Env) (files []File, faults []error) {
	r := &Reactor{env: env}
	if err := r.configure(); err != nil {
		return nil, []error{err}
	}
	for _, d := range definitions(r.configured) {
		for _, ref := range d.refs {
			found, err := r.find(ref, d.alone)
			if err != nil {
				faults = append(faults, fmt.Errorf("%s: %w", d.glob, err))
				continue
			}
			for _, f := range found {
				if !f.script {
					files = append(files, File{f.name, f.path, f.saltenv})
				}
			}
		}
	}
	return files, faults
}
