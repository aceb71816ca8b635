package bridge

import (
	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bridge/internal/api"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/config"
)

// APISignatures tells the API which keywords a runner or a wheel function lacks.
type APISignatures = api.Signatures

// NewAPI binds the port of salt-api, which runs as a process of its own beside a master.
func NewAPI(cfg *config.Master, signatures APISignatures, log hclog.Logger) (service.Runner, error) {
	return api.New(cfg, signatures, log)
}

// CheckAPI returns why salt-api would not start, or nil. It binds nothing.
func CheckAPI(cfg *config.Master, log hclog.Logger) error { return api.Check(cfg, log) }
