package files

import (
	"context"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// readCommands are what a separate part may ask of the file server.
var readCommands = []subject.Command{
	subject.CmdFileEnvs, subject.CmdFileList, subject.CmdDirList, subject.CmdEmptyDirList, subject.CmdSymlinkList,
	subject.CmdFileFind, subject.CmdFileHash, subject.CmdServeFile,
}

// serveParts lets a process of reactors read salt:// as a minion does.
func serveParts(conn *rpc.Conn) error {
	return subject.AskFiles.Serve(conn, 64, func(ctx context.Context, request subject.FileRequest) (wire.Raw, error) {
		load, err := wire.Split(request.Load)
		if err != nil || !slices.Contains(readCommands, request.Command) {
			return nil, rpc.Errorf(rpc.Forbidden, "%.100q is no request for a file", request.Command)
		}
		return request.Command.Endpoint().Call(ctx, conn, subject.MinionRequest{Load: load})
	})
}
