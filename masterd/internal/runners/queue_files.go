package runners

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// maxQueueSize bounds the file of one queue.
const maxQueueSize = 16 << 20

// maxQueueName keeps a queue's file name within what file systems take.
const maxQueueName = 200

var queueNameForm = lazyregexp.New(`^[\w-]+$`)

func isQueueName(name string) bool {
	return len(name) <= maxQueueName && queueNameForm().MatchString(name)
}

// queueFiles keeps each queue as a JSON list in NAME.json, oldest item first.
type queueFiles struct{ dir string }

// call does what the function of that name does in Salt's sqlite queue module.
func (q queueFiles) call(verb string, args *value.Dict) (any, error) {
	if verb == "list_queues" {
		return q.names(), nil
	}
	unlock, err := q.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	path := filepath.Join(q.dir, args.Text("queue")+".json")
	items, err := readQueue(path)
	if err != nil {
		return nil, err
	}
	var result any = true
	switch given := asQueueItems(args.Get("items")); verb {
	case "list_items":
		return value.NewList(items...), nil
	case "list_length":
		return len(items), nil
	case "insert":
		if items = append(items, given...); len(setOf(items)) < len(items) {
			return "One or more items already exists in this queue, so none was added.", nil
		}
	case "delete":
		unwanted := setOf(given)
		items = slices.DeleteFunc(items, func(item any) bool { return unwanted[value.Repr(item)] })
	case "pop":
		n := len(items)
		if quantity := args.Get("quantity"); quantity != "all" && (function.Convert(quantity, &n) != nil || n < 0) {
			return nil, function.Invalid(`Quantity must be an integer or "all".`)
		}
		n = min(n, len(items))
		result, items = value.NewList(items[:n]...), items[n:]
	}
	return result, writeQueue(path, items)
}

// asQueueItems reads a number as its text, since the command line cannot tell them apart. A runner's call stays a dict.
func asQueueItems(given any) (items []any) {
	for _, item := range value.AsList(given) {
		if _, isDict := item.(*value.Dict); !isDict {
			item = value.Str(item)
		}
		items = append(items, item)
	}
	return items
}

func setOf(items []any) map[string]bool {
	set := make(map[string]bool, len(items))
	for _, item := range items {
		set[value.Repr(item)] = true
	}
	return set
}

// names also lists the queues that Salt has left.
func (q queueFiles) names() (names []string) {
	entries, _ := os.ReadDir(q.dir) // there is none before the first queue
	for _, entry := range entries {
		if name, kind, _ := strings.Cut(entry.Name(), "."); name != "" && (kind == "json" || kind == "db") {
			names = append(names, name)
		}
	}
	return slices.Compact(names)
}

func (q queueFiles) lock() (unlock func(), _ error) {
	if err := os.MkdirAll(q.dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(q.dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		dir.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", q.dir, err)
	}
	return func() { dir.Close() }, nil
}

func readQueue(path string) ([]any, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	data, _ := pyjson.Loads(string(text))
	items, isList := value.Items(data)
	if !isList {
		return nil, fmt.Errorf("%s is not a JSON list: repair it, or remove it to start the queue anew", path)
	}
	return items, nil
}

func writeQueue(path string, items []any) error {
	text, err := pyjson.Dumps(value.NewList(items...), pyjson.Options{Default: pyjson.Repr})
	if err != nil {
		return err
	}
	if len(text) > maxQueueSize {
		return fmt.Errorf("the queue would pass %d MiB, so nothing was added: pop some of its items", maxQueueSize>>20)
	}
	return atomicfile.Write(path, []byte(text+"\n"), 0o600)
}
