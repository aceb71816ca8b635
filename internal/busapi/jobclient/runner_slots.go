package jobclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

const (
	// RunnerLimit bounds the time of one runner, with the wait for its turn.
	RunnerLimit = 24 * time.Hour
	// RunnerTimeout is the deadline for a call of a runner.
	// It leaves one that is stopped at its limit the time to say so.
	RunnerTimeout = RunnerLimit + time.Minute
	// MaxRunners bounds the runners under way on one master, at work or waiting. Further ones are refused.
	MaxRunners = 10_000
	// maxRunnerDepth bounds runners that start one another.
	maxRunnerDepth = 16
)

var errRunnerLimit = errors.New("the runner's time is up")

type depthKey struct{}

// RunnerDepth returns the Depth for a RunnerCall that is made under ctx.
func RunnerDepth(ctx context.Context) uint {
	depth, _ := ctx.Value(depthKey{}).(uint)
	return depth
}

// RunnerSlots lets so many runners work at once at each depth. With one count for
// all depths, runners could take every turn and then wait for those that they start.
type RunnerSlots [maxRunnerDepth + 1]chan struct{}

// NewRunnerSlots returns turns for atOnce runners.
func NewRunnerSlots(atOnce int) (slots RunnerSlots) {
	for depth := range slots {
		slots[depth] = make(chan struct{}, atOnce)
	}
	return slots
}

// RunnerFailure returns the result of a runner that ended with an error.
func RunnerFailure(err error) subject.RunnerResult {
	return subject.RunnerResult{Value: wire.Marshal(err.Error()), Retcode: 1, Failed: true}
}

// Run does a call's work when it is its turn, within RunnerLimit.
func (t RunnerSlots) Run(
	ctx context.Context, call subject.RunnerCall, work func(context.Context) subject.RunnerResult,
) (result subject.RunnerResult) {
	if call.Depth > maxRunnerDepth {
		return RunnerFailure(fmt.Errorf(
			"runners and orchestrations start one another more than %d deep: look for a loop through %s",
			maxRunnerDepth, call.Function))
	}
	start := time.Now()
	ctx, cancel := context.WithTimeoutCause(context.WithValue(ctx, depthKey{}, call.Depth+1), RunnerLimit,
		errRunnerLimit)
	defer cancel()
	select {
	case t[call.Depth] <- struct{}{}:
		defer func() { <-t[call.Depth] }()
		result = work(ctx)
	case <-ctx.Done():
		result = RunnerFailure(fmt.Errorf("%s was still waiting for other runners to end: %w", call.Function,
			ctx.Err()))
	}
	// A part that the runner waits for has the same deadline, and may give up just before it.
	gaveUp := result.Retcode != 0 && time.Since(start) > RunnerLimit-time.Second
	if !gaveUp && !errors.Is(context.Cause(ctx), errRunnerLimit) {
		return result
	}
	late := fmt.Errorf("%s was stopped at a runner's time limit of %v: split it into shorter runs", call.Function,
		RunnerLimit)
	if result.Failed {
		return RunnerFailure(late)
	}
	result.Retcode = max(result.Retcode, 1)
	result.Notes = append(result.Notes, late.Error()) // an orchestration still reports what it has done
	return result
}
