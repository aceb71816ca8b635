package api

import (
	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
)

// Check returns the first fault for which [New] would refuse the settings. It opens no port and writes no file.
func Check(cfg *config.Master, log hclog.Logger) error {
	s := &Server{cfg: cfg, rest: cfg.REST, log: log}
	if err := s.checkSettings(); err != nil {
		return err
	}
	if _, err := newAddressRules(cfg); err != nil {
		return err
	}
	_, err := s.loadTLS()
	return err
}
