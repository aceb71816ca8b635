package harness

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy forwards TCP connections to its targets in turn, and can break the link.
type Proxy struct {
	stalled, cut atomic.Bool
	carried      atomic.Int64
	mu           sync.Mutex
	open         map[net.Conn]bool
	accepted     int
	idleLimit    time.Duration
	delay        time.Duration
}

// NewProxy listens until the test ends.
func NewProxy(t testing.TB, address string, targets ...string) *Proxy {
	t.Helper()
	l, err := net.Listen("tcp", address)
	Check(t, err)
	p := &Proxy{open: map[net.Conn]bool{}}
	t.Cleanup(func() { _ = l.Close(); p.Heal(); p.Cut() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go p.forward(conn, targets)
		}
	}()
	return p
}

// Cut closes every connection, and each new one.
func (p *Proxy) Cut() {
	p.cut.Store(true)
	p.Drop()
}

// Drop closes every connection, and takes new ones.
func (p *Proxy) Drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.open {
		_ = conn.Close()
	}
}

// Stall holds back all bytes and closes nothing, as a black hole does.
func (p *Proxy) Stall() { p.stalled.Store(true) }

// Heal undoes Cut and Stall.
func (p *Proxy) Heal() {
	p.cut.Store(false)
	p.stalled.Store(false)
}

// CloseIdle makes later connections close once they have been silent for so long, as behind a balancer.
func (p *Proxy) CloseIdle(limit time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idleLimit = limit
}

// Delay makes the bytes of later connections take so long in each direction, with no limit on their rate.
func (p *Proxy) Delay(delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = delay
}

// Accepted counts the connections so far.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Carried counts the bytes so far, in both directions.
func (p *Proxy) Carried() int { return int(p.carried.Load()) }

func (p *Proxy) forward(near net.Conn, targets []string) {
	defer near.Close()
	p.mu.Lock()
	p.accepted++
	turn, idleLimit, delay := p.accepted, p.idleLimit, p.delay
	p.open[near] = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.open, near)
	}()
	for i := 0; i < len(targets) && !p.cut.Load(); i++ {
		far, err := net.Dial("tcp", targets[(turn+i)%len(targets)])
		if err != nil {
			continue
		}
		pump := func(to, from net.Conn) {
			packets := make(chan packet, 256)
			go func() {
				defer close(packets)
				for buffer := make([]byte, 64<<10); ; {
					if idleLimit > 0 {
						_ = near.SetDeadline(time.Now().Add(idleLimit))
					}
					n, err := from.Read(buffer)
					p.carried.Add(int64(n))
					if packets <- (packet{bytes.Clone(buffer[:n]), time.Now().Add(delay)}); err != nil {
						return
					}
				}
			}()
			for next := range packets {
				for time.Sleep(time.Until(next.due)); p.stalled.Load(); {
					time.Sleep(10 * time.Millisecond)
				}
				if _, err := to.Write(next.data); err != nil {
					_ = from.Close()
				}
			}
			_ = to.Close()
		}
		go pump(far, near)
		pump(near, far)
		return
	}
}

type packet struct {
	data []byte
	due  time.Time
}
