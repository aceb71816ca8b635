package gitfs

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/sys/subprocess"
)

const (
	// maxReaders bounds the git processes that read one clone. With several, a large file holds up no other.
	maxReaders = 4
	// readerIdleTime is how long an unused one stays.
	readerIdleTime = 10 * time.Second
)

var errNoObject = errors.New("the clone has no such object")

// objects reads a clone through `git cat-file --batch`, so that an object costs no process.
type objects struct {
	spec  subprocess.Spec
	turns chan struct{}

	mu     sync.Mutex
	idle   []*subprocess.Coprocess
	resets int
	expiry *time.Timer
}

func newObjects(spec subprocess.Spec) *objects {
	return &objects{spec: spec, turns: make(chan struct{}, maxReaders)}
}

// object is an object as it is being read.
type object struct {
	id      string
	size    int64
	content io.Reader
}

// read calls take with the object that a name stands for, in the syntax of git rev-parse.
func (o *objects) read(name string, take func(object) error) error {
	o.turns <- struct{}{}
	defer func() { <-o.turns }()
	found, err := o.ask(name, take)
	if err != nil && !found && !errors.Is(err, subprocess.ErrTimeLimit) { // the process may have been killed while it was idle
		o.reset()
		found, err = o.ask(name, take)
	}
	if err == nil && !found {
		return fmt.Errorf("%s: %w", name, errNoObject)
	}
	return err
}

func (o *objects) ask(name string, take func(object) error) (found bool, _ error) {
	reader, resets, err := o.borrow()
	if err != nil {
		return false, err
	}
	err = reader.Ask(name+"\n", func(answer *bufio.Reader) error {
		header, err := answer.ReadString('\n')
		words := strings.Fields(header) // ID TYPE SIZE, or NAME and why there is none
		if err != nil || len(words) != 3 {
			return err
		}
		found = true
		size, err := strconv.ParseInt(words[2], 10, 64)
		if err != nil {
			return err
		}
		content := &io.LimitedReader{R: answer, N: size}
		if err := take(object{words[0], size, content}); err != nil {
			return err
		}
		// A newline follows the content, so this fails if git has died within it.
		_, err = io.CopyN(io.Discard, answer, content.N+1)
		return err
	})
	if err == nil {
		o.giveBack(reader, resets)
	}
	return found, err
}

func (o *objects) borrow() (reader *subprocess.Coprocess, resets int, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if last := len(o.idle) - 1; last >= 0 {
		reader = o.idle[last]
		o.idle = o.idle[:last]
		return reader, o.resets, nil
	}
	reader, err = subprocess.Start(o.spec)
	return reader, o.resets, err
}

func (o *objects) giveBack(reader *subprocess.Coprocess, resets int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if resets != o.resets {
		reader.Close()
		return
	}
	o.idle = append(o.idle, reader)
	if o.expiry == nil {
		o.expiry = time.AfterFunc(readerIdleTime, o.reset)
	}
	o.expiry.Reset(readerIdleTime)
}

// reset ends the processes, each once it is idle. They must not outlive a fetch, which may make the clone anew.
func (o *objects) reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, reader := range o.idle {
		reader.Close()
	}
	o.idle = nil
	o.resets++
}
