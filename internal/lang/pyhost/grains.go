package pyhost

import (
	"context"

	"github.com/natron-salt/natron/internal/python/value"
)

// OwnGrains returns what each function in the operator's grains modules gives, in order, beside the detected grains.
func (h *Host) OwnGrains(detected *value.Dict) (layers []*value.Dict, _ error) {
	files := h.OwnFiles(Grains)
	if len(files) == 0 {
		return nil, nil
	}
	ctx, end := Begin(context.WithValue(context.Background(), describingKey{}, true), Limits{CallTimeout: startTimeout})
	defer end()
	answer, err := h.Call(ctx, Call{
		Name: files[0].Path, Op: "own_grains", Args: value.NewDict("own_dirs", Dirs(h.opts, Grains)),
		View: View{Grains: detected},
	})
	for _, layer := range value.AsList(answer) {
		if d, ok := layer.(*value.Dict); ok {
			layers = append(layers, d)
		}
	}
	return layers, err
}
