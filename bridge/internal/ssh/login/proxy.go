package login

import (
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// proxyConn is a connection through the standard streams of a ProxyCommand.
type proxyConn struct {
	net.Conn
	cmd   *exec.Cmd
	ended chan struct{}
	once  sync.Once
	said  headBuffer
}

// headBuffer keeps the first 4 kB of what it is given.
type headBuffer struct{ text []byte }

func (b *headBuffer) Write(p []byte) (int, error) {
	b.text = append(b.text, p[:min(len(p), 4096-len(b.text))]...)
	return len(p), nil
}

func startProxy(r route, command string) (*proxyConn, error) {
	// A minion's grains can supply these, through the cache roster.
	for _, word := range []string{r.host, r.alias, r.User} {
		if strings.HasPrefix(word, "-") || strings.ContainsFunc(word, func(c rune) bool {
			return c <= ' ' || strings.ContainsRune("'\"`$\\;&<>|(){}[]*?#~!", c)
		}) {
			return nil, fmt.Errorf("%q has characters that ProxyCommand's shell would act on", word)
		}
	}
	near, far := net.Pipe()
	p := &proxyConn{
		Conn: near, cmd: exec.Command("/bin/sh", "-c", "exec "+r.expand(command)), ended: make(chan struct{}),
	}
	p.cmd.Stdout = far
	p.cmd.Stderr = &p.said
	p.cmd.WaitDelay = time.Second
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C must leave the way open for ending the remote work
	in, err := p.cmd.StdinPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	p.Conn = pipeConn{near, in}
	go func() {
		_ = p.cmd.Wait() // the handshake reports the end
		far.Close()
		close(p.ended)
	}()
	return p, nil
}

// pipeConn writes elsewhere than it reads.
type pipeConn struct {
	net.Conn
	in io.Writer
}

func (c pipeConn) Write(p []byte) (int, error) { return c.in.Write(p) }

func (p *proxyConn) Close() error {
	p.once.Do(func() {
		p.Conn.Close()
		_ = p.cmd.Process.Kill() // it may have ended
	})
	return nil
}

func (p *proxyConn) stderrText() string {
	p.Close()
	<-p.ended
	return strings.TrimSpace(string(p.said.text))
}
