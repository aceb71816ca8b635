package pyhost

import (
	"context"
	"sync"
	"time"
)

// Meter adds up what the calls under a context take.
type Meter struct {
	mu  sync.Mutex
	cpu time.Duration
}

type meterKey struct{}

// WithMeter returns a context whose calls a new meter counts.
func WithMeter(ctx context.Context) (context.Context, *Meter) {
	m := &Meter{}
	return context.WithValue(ctx, meterKey{}, m), m
}

// Read returns the CPU time of the Python processes.
func (m *Meter) Read() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cpu
}

func meter(ctx context.Context, cpuSeconds any) {
	m, ok := ctx.Value(meterKey{}).(*Meter)
	if !ok {
		return
	}
	seconds, _ := cpuSeconds.(float64)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cpu += time.Duration(seconds * float64(time.Second))
}
