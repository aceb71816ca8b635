package subprocess

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os/exec"
	"time"
)

// Coprocess is a program that stays running, and answers each request on its standard input on its standard output.
// It serves one caller at a time, and is expected to exit when its input ends.
type Coprocess struct {
	spec   Spec
	cmd    *exec.Cmd
	life   context.Context
	kill   context.CancelCauseFunc
	in     io.Writer
	out    *bufio.Reader
	stderr tail
}

// Start starts a program. [Spec.Timeout] applies to each request, and the streams in spec are not used.
func Start(spec Spec) (*Coprocess, error) {
	c := &Coprocess{spec: spec}
	c.life, c.kill = context.WithCancelCause(context.Background())
	c.cmd = command(c.life, spec)
	c.cmd.Stderr = &c.stderr
	in, inErr := c.cmd.StdinPipe()
	out, outErr := c.cmd.StdoutPipe()
	err := errors.Join(inErr, outErr)
	if err == nil {
		err = Explain(c.cmd, c.cmd.Start())
	}
	if err != nil {
		c.kill(err)
		return nil, &Error{Program: spec.Args[0], Err: err}
	}
	c.in, c.out = in, bufio.NewReader(out)
	return c, nil
}

// Ask sends a request, and has read take the whole answer. After an error the program has been ended.
func (c *Coprocess) Ask(request string, read func(answer *bufio.Reader) error) error {
	limit := time.AfterFunc(c.spec.Timeout, func() { c.kill(timeLimit(c.spec)) })
	defer limit.Stop()
	_, err := io.WriteString(c.in, request)
	if err == nil {
		err = read(c.out)
	}
	if err == nil {
		return nil
	}
	err = cmp.Or(context.Cause(c.life), err)
	c.Close()
	return &Error{c.spec.Args[0], string(c.stderr.text), err}
}

// Close kills the program, and waits for it.
func (c *Coprocess) Close() {
	c.kill(nil)
	_ = c.cmd.Wait() // it says only that the program was killed
}
