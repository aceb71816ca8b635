package command

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// copying is one run of salt-cp.
type copying struct {
	*session
	target  subject.Target
	sources []string
	dest    string
	plain   bool
	results *value.Dict // by minion
	failed  bool
}

var errNoMatch = errors.New("no minion matches")

func runCopy(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := &copying{session: newSession("salt-cp", "[options] '<target>' SOURCE... DEST", "Copy files to minions.", stdio), results: value.NewDict()}
	targetOf := c.addTargetFlags(targetFlags[:5])
	chunked := c.Flags.BoolP("chunked", "C", false, "send in parts: for folders, and for large or binary files")
	c.Flags.BoolVarP(&c.plain, "no-compression", "n", false, "do not compress the parts")
	c.AddOutputFlags()
	c.AddLogFlags()
	if status, done := c.Parse(args); done {
		return status
	}
	words := c.Flags.Args()
	if len(words) < 3 {
		return c.UsageError("Insufficient arguments")
	}
	var err error
	if c.target, err = targetOf(words[0]); err != nil {
		return c.UsageError("%v", err)
	}
	for _, source := range words[1 : len(words)-1] {
		if source, err = filepath.EvalSymlinks(source); err == nil {
			source, err = filepath.Abs(source)
		}
		if err != nil {
			return c.Fail(err)
		}
		c.sources = append(c.sources, source)
	}
	c.dest = words[len(words)-1]
	return c.run(ctx, func(ctx context.Context) (status int, err error) {
		if *chunked {
			err = c.inParts(ctx)
		} else {
			err = c.whole(ctx)
		}
		switch {
		case errors.Is(err, errNoMatch):
			c.say(noMatchText)
			return exitNoMatch, nil
		case err != nil:
			return 0, err
		case c.failed:
			status = cli.ExitFailure
		}
		return status, c.printer.Print(c.results, "")
	})
}

// send runs one job, and passes on each minion's result: False for one that is silent.
func (c *copying) send(ctx context.Context, target subject.Target, function string, args []any, each func(subject.MinionID, any)) error {
	request := subject.JobRequest{
		Caller: caller(), Target: target, Function: wire.Marshal(function), Args: wire.Marshal(args),
		Timeout: c.cfg.Timeout,
	}
	published, err := c.publish(ctx, request)
	if err != nil {
		return err
	}
	if published.JID == "" {
		return errNoMatch
	}
	for outcome, err := range c.outcomes(ctx, published) {
		if err != nil {
			return err
		}
		if outcome.Return == nil {
			c.note("%s: %s", outcome.Minion, outcome.Reason)
			each(outcome.Minion, false)
		} else {
			each(outcome.Minion, outcome.Return.Get("return").Value())
		}
	}
	return nil
}

func (c *copying) whole(ctx context.Context) error {
	files := value.NewDict()
	for _, source := range c.sources {
		if info, err := os.Stat(source); err == nil && (info.IsDir() || info.Size() > store.MaxRecord/2) {
			return fmt.Errorf("%s is a folder or a large file: add --chunked", source)
		}
		content, err := textfile.Read(source)
		if err != nil {
			return err
		}
		if _, binary := value.TextOrBytes(content).(value.Bytes); binary {
			return fmt.Errorf("%s is not text: add --chunked", source)
		}
		files.Set(source, content)
	}
	return c.send(ctx, c.target, "cp.recv", []any{files, c.dest}, func(id subject.MinionID, result any) {
		written, ok := result.(*value.Dict)
		for _, success := range written.All() {
			ok = ok && success == true
		}
		c.failed = c.failed || !ok
		c.results.Set(id, result)
	})
}

// transfer is one file, or one empty folder.
type transfer struct {
	local, remote string
	info          fs.FileInfo
}

func (c *copying) plan() (transfers []transfer, err error) {
	var walk func(local, remote string, depth int) error
	walk = func(local, remote string, depth int) error {
		info, err := os.Stat(local)
		if err != nil {
			return err
		}
		if depth > 100 {
			return fmt.Errorf("%s is over 100 folders deep: check for a loop of symbolic links", local)
		}
		var entries []os.DirEntry
		if info.IsDir() {
			entries, err = os.ReadDir(local)
		}
		if len(entries) == 0 {
			transfers = append(transfers, transfer{local, remote, info})
		}
		for _, entry := range entries {
			if err := walk(filepath.Join(local, entry.Name()), remote+"/"+entry.Name(), depth+1); err != nil {
				return err
			}
		}
		return err
	}
	for _, source := range c.sources {
		if err := walk(source, strings.TrimRight(c.dest, "/")+"/"+filepath.Base(source), 0); err != nil {
			return nil, err
		}
	}
	if only := &transfers[0]; len(transfers) == 1 && only.local == c.sources[0] && !only.info.IsDir() && !strings.ContainsAny(c.dest[max(len(c.dest)-1, 0):], `/\`) {
		only.remote = c.dest
	}
	return transfers, nil
}

// inParts sends each part only to the minions that took all before it, so none ends up with a gap in a file.
func (c *copying) inParts(ctx context.Context) error {
	transfers, err := c.plan()
	if err != nil {
		return err
	}
	everyone := c.target
	for _, t := range transfers {
		target, answers := everyone, map[subject.MinionID]bool{}
		err := c.eachPart(t, func(args []any) (bool, error) {
			var good []subject.MinionID
			err := c.send(ctx, target, "cp.recv_chunked", args, func(id subject.MinionID, result any) {
				if !c.results.Has(id) {
					c.results.Set(id, value.NewDict())
				}
				if c.results.Dict(id).Set(t.remote, result); result == true {
					good = append(good, id)
				} else {
					c.failed = true
				}
				answers[id] = result != false
			})
			target = subject.ListTarget(good)
			return len(good) > 0, err
		})
		if err != nil {
			return err
		}
		if maps.DeleteFunc(answers, func(_ subject.MinionID, answered bool) bool { return !answered }); len(answers) == 0 {
			break
		}
		everyone = subject.ListTarget(slices.Sorted(maps.Keys(answers)))
	}
	return nil
}

// eachPart calls send with the arguments of each job for t, while it says to go on.
func (c *copying) eachPart(t transfer, send func(args []any) (goOn bool, err error)) error {
	if t.info.IsDir() {
		_, err := send([]any{t.remote, nil})
		return err
	}
	file, err := os.Open(t.local)
	if err != nil {
		return err
	}
	defer file.Close()
	buffer := make([]byte, c.cfg.SaltCPChunkSize)
	for first := true; ; first = false {
		n, err := io.ReadFull(file, buffer)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if n == 0 && !first {
			return nil
		}
		part, packed := buffer[:n], !c.plain
		if packed {
			var out bytes.Buffer
			w := gzip.NewWriter(&out)
			_, _ = w.Write(part) // a buffer takes all
			_ = w.Close()
			part = out.Bytes()
		}
		// The line break keeps a minion from reading a part that ends in "=" as a keyword argument.
		if goOn, err := send([]any{t.remote, "\n" + base64.StdEncoding.EncodeToString(part), !first, packed, int(t.info.Mode().Perm())}); !goOn || err != nil {
			return err
		}
	}
}
