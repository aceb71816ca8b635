package pillar

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	compiler "github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// serveSSH compiles the pillar of an SSH host, and stores nothing of it.
func (s *Service) serveSSH(c *rpc.Conn) error {
	return subject.SSHPillar.Serve(c, 256, func(ctx context.Context, asked subject.MinionRequest) (wire.Raw, error) {
		dict := func(key string) *value.Dict {
			d, _ := asked.Load.Get(key).Value().(*value.Dict)
			return d
		}
		request := compiler.Request{
			ID: asked.Minion, Grains: dict("grains").Clone(), Saltenv: asked.Load.Text("saltenv"),
			Pillarenv: asked.Load.Text("pillarenv"),
			Override:  dict("pillar_override"), Ext: dict("ext"), ExtraMinionData: dict("extra_minion_data"),
			CleanCache: asked.Load.Get("clean_cache").Truth(),
		}
		request.Grains.Set("id", asked.Minion)
		return wire.Marshal(s.compiler.Compile(ctx, request)), ctx.Err()
	})
}
