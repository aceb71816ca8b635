package syndic

import (
	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/syndic/internal/upstream"
)

// FileBackend serves the files of the level above, from a cache that Run keeps current.
type FileBackend = upstream.Backend

// NewFileBackend returns the backend of a site's master. It asks above through the syndics on conn.
func NewFileBackend(cacheDir string, conn *rpc.Conn, log hclog.Logger) (*FileBackend, error) {
	return upstream.New(cacheDir, subject.AskAbove, conn, log)
}

// NewPartFileBackend returns the backend of a separate part. It asks the master, and need not be run.
func NewPartFileBackend(cacheDir string, conn *rpc.Conn, log hclog.Logger) (*FileBackend, error) {
	return upstream.New(cacheDir, subject.AskFiles, conn, log)
}
