package pillar

import (
	"context"
	"fmt"

	"github.com/natron-salt/natron/internal/python/value"
)

// MaxNesting bounds pillars that are compiled by the templates of other pillars.
const MaxNesting = 4

type nestingKey struct{}

// Nesting returns how many compilations are waiting for the work of ctx.
func Nesting(ctx context.Context) int {
	n, _ := ctx.Value(nestingKey{}).(int)
	return n
}

// WithNesting carries the result of [Nesting] to where a context does not reach, such as a runner.
func WithNesting(ctx context.Context, n int) context.Context {
	return context.WithValue(ctx, nestingKey{}, n)
}

// Requested is Compile for a function that a pillar template may have called.
// Such a template fails with the pillar that it asked for, or its own would be smaller without a word.
func (c *Compiler) Requested(ctx context.Context, req Request) (*value.Dict, error) {
	if Nesting(ctx) >= MaxNesting {
		return nil, fmt.Errorf("pillar templates ask for other pillars %d levels deep: check for one that asks for itself", MaxNesting)
	}
	compiled := c.Compile(ctx, req)
	if problems, failed := compiled.Lookup("_errors"); failed && Nesting(ctx) > 0 {
		return nil, fmt.Errorf("the pillar of %s has errors: %s", req.ID, value.Repr(problems))
	}
	return compiled, context.Cause(ctx)
}
