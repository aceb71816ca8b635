package pyhost

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// watchInterval is the time between two looks at the memory of a child that is at work.
	watchInterval = 100 * time.Millisecond
	// exitTimeout is how long a child has to end by itself.
	exitTimeout = 2 * time.Second
)

// errEnded is the fault of a child that gave no answer.
var errEnded = errors.New("its Python process ended without an answer: look for os._exit or a crash in a library")

// child is one forked process. It serves one call at a time.
type child struct {
	host     *Host
	template *template
	conn     *net.UnixConn
	reader   *bufio.Reader
	pid      int
	budget   logBudget
	// sent holds the parts of the view as the child has them.
	sent map[string]packed
}

func (h *Host) newChild(ctx context.Context) (*child, error) {
	if h.children.Add(1) > MaxChildren {
		h.children.Add(-1)
		return nil, fmt.Errorf("%d Python processes are at work here already: wait for some to end", MaxChildren)
	}
	t, err := h.acquire()
	if err != nil {
		h.children.Add(-1)
		return nil, err
	}
	c := &child{host: h, template: t, sent: map[string]packed{}}
	if c.conn, err = t.fork(ctx); err == nil {
		c.reader = bufio.NewReader(c.conn)
		err = c.awaitPID(ctx)
	}
	if err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

func (c *child) awaitPID(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { c.conn.Close() })()
	hello, err := receive(c.reader)
	c.pid, _ = hello.At(0).(int)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil || c.pid <= 1:
		return errors.New("the Python host could not start a process: its log says why")
	}
	return nil
}

func (c *child) release() {
	if c.conn != nil {
		c.conn.Close()
	}
	c.host.children.Add(-1)
	c.host.release(c.template)
}

// kill ends the child and the programs that it is running.
func (c *child) kill() {
	_ = syscall.Kill(-c.pid, syscall.SIGKILL) // they may be gone
	c.release()
}

// finish lets the child end by itself, so that a daemon which a state has started lives on.
func (c *child) finish() {
	_ = c.conn.CloseWrite() // the read below tells
	go func() {
		_ = c.conn.SetReadDeadline(time.Now().Add(exitTimeout))
		_, _ = io.Copy(io.Discard, c.reader) // a process that it has forked may hold the socket for longer
		c.release()
	}()
}

// call makes one call. Unless the error is a *raised, the child is of no more use.
func (c *child) call(ctx context.Context, call *Call, request []byte) (any, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	stop := context.AfterFunc(ctx, func() { c.conn.Close() })
	go c.watch(ctx, abort)
	result, err := c.converse(ctx, call, request)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(*net.OpError)) {
		return nil, errEnded
	}
	return result, err
}

// request returns the message of a call, with those parts of its view that the child lacks.
func (c *child) request(call *Call) ([]byte, error) {
	view, fresh := value.NewDict(), map[string]packed{}
	for name, part := range call.View.parts(c.host.opts) {
		data, err := pack(part)
		if err != nil {
			return nil, err
		}
		if fresh[name] = data; !bytes.Equal(data, c.sent[name]) {
			view.Set(name, data)
		}
	}
	request, err := frame(call.Op, view, call.Args)
	if err == nil {
		c.sent = fresh
	}
	return request, err
}

func (c *child) converse(ctx context.Context, call *Call, request []byte) (any, error) {
	if _, err := c.conn.Write(request); err != nil {
		return nil, err
	}
	for {
		message, err := receive(c.reader)
		if err != nil {
			return nil, err
		}
		switch message.Text(0) {
		case "done":
			meter(ctx, message.At(2))
			return message.At(1), nil
		case "raised":
			return nil, &raised{kind: message.Text(1), message: message.Text(2), traceback: message.Text(3)}
		case "ask":
			if err := c.host.answer(ctx, c.conn, call.View.Answers, message); err != nil {
				return nil, err
			}
		case "imported":
			c.template.noteImported(message.List(1))
		case "log":
			c.budget.write(c.host.log, levelOf(message.At(1)), message.Text(2))
		case "print":
			c.print(call, message.Text(1))
		default:
			return nil, errMalformed
		}
	}
}

func (c *child) print(call *Call, text string) {
	if call.Stdout != nil {
		_, _ = io.WriteString(call.Stdout, text) // the plug-in could do nothing about it
	} else if text = strings.TrimSpace(text); text != "" {
		c.budget.write(c.host.log, hclog.Info, call.Name+" printed: "+text)
	}
}

// watch aborts a call whose process has grown too large, or is gone while another still holds its socket.
func (c *child) watch(ctx context.Context, abort context.CancelCauseFunc) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	wasSeen := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", c.pid))
		if wasSeen && errors.Is(err, fs.ErrNotExist) {
			abort(errEnded)
		}
		wasSeen = wasSeen || err == nil || errors.Is(syscall.Kill(c.pid, 0), syscall.ESRCH)
		var size, resident int64
		_, _ = fmt.Sscan(string(text), &size, &resident) // without /proc there is no limit
		if limit := int64(c.host.maxMemory); limit > 0 && resident*int64(os.Getpagesize()) > limit<<20 {
			abort(fmt.Errorf("its Python process was killed for using more than %d MiB: "+
				"raise python_host_max_memory if it needs that much", limit))
		}
	}
}
