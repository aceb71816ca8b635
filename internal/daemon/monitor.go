package daemon

import (
	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/monitor"
)

// startMonitor opens the port that an option names.
func startMonitor(cfg *config.Master, option, address string, log hclog.Logger) (*monitor.Monitor, error) {
	m, err := monitor.Start(address, log.Named("metrics"))
	if err != nil {
		return nil, cfg.Errorf(option, "cannot be used: %v; give a free HOST:PORT, such as 127.0.0.1:9450", err)
	}
	return m, nil
}
