package sshrun

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/protocol/sshrpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// master is salt-ssh, as an env.Master.
type master struct {
	stream *sshrpc.Stream
	gone   chan struct{}

	mu      sync.Mutex
	last    int64
	waiting map[int64]chan sshrpc.Frame
}

// newMaster reads answers, and calls cancel when salt-ssh asks for that or goes away.
func newMaster(stream *sshrpc.Stream, cancel func()) *master {
	m := &master{stream: stream, gone: make(chan struct{}), waiting: map[int64]chan sshrpc.Frame{}}
	go func() {
		defer close(m.gone)
		defer cancel()
		for {
			frame, err := stream.Receive()
			if err != nil || frame.Kind != sshrpc.KindAnswer {
				return
			}
			m.mu.Lock()
			if asker := m.waiting[frame.ID]; asker != nil {
				asker <- frame
			}
			delete(m.waiting, frame.ID)
			m.mu.Unlock()
		}
	}()
	return m
}

func (m *master) Request(ctx context.Context, cmd string, load *value.Dict) (any, error) {
	answer := make(chan sshrpc.Frame, 1)
	m.mu.Lock()
	m.last++
	id := m.last
	m.waiting[id] = answer
	m.mu.Unlock()
	if err := m.stream.Send(sshrpc.Frame{Kind: sshrpc.KindRequest, ID: id, Text: cmd, Body: wire.Marshal(load.Clone())}); err != nil {
		return nil, err
	}
	select {
	case frame := <-answer:
		if frame.Text != "" {
			return nil, errors.New(frame.Text)
		}
		return wire.Unmarshal(frame.Body)
	case <-m.gone:
		return nil, errors.New("salt-ssh has gone away")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (m *master) Pillar(ctx context.Context, load *value.Dict) (*value.Dict, error) {
	answer, err := m.Request(ctx, "_pillar", load)
	pillar, ok := answer.(*value.Dict)
	if err == nil && !ok {
		err = errors.New("the master's answer is not a pillar")
	}
	return pillar, err
}

// Write sends one line of the log.
func (m *master) Write(line []byte) (int, error) {
	return len(line), m.stream.Send(sshrpc.Frame{Kind: sshrpc.KindLog, Text: strings.TrimSpace(string(line))})
}

// Announce implements env.Master.
func (m *master) Announce(ctx context.Context, load *value.Dict) error {
	_, err := m.Request(ctx, "_minion_event", load)
	return err
}

// InUse implements env.Master. salt-ssh has no address that a host could use.
func (m *master) InUse(context.Context) *value.Dict { return nil }
