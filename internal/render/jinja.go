package render

import (
	"context"
	"errors"
)

func (s *Scope) jinja(context.Context, string, *Source, bool) (string, error) {
	_ = s.shared
	return "", errors.New("the jinja renderer is not available in this build")
}
