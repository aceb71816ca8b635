package api

import (
	"bytes"
	"fmt"
	"net/http"
	"sync"
)

// Anyone can begin a header on every connection, so what they take together is bounded too.
const (
	maxHeaderBytes = 64 << 10
	// maxHeaderFields is needed since a parsed field takes far more memory than its bytes.
	maxHeaderFields = 200
	// maxLargeHeaders of over smallHeader bytes may be arriving at once.
	smallHeader     = 8 << 10
	maxLargeHeaders = 256
)

var (
	errHeaderFields = &problem{
		status: http.StatusRequestHeaderFieldsTooLarge,
		reason: fmt.Sprintf("the header is over the limit of %d fields", maxHeaderFields),
	}
	errLargeHeaders = &problem{
		status: http.StatusServiceUnavailable,
		reason: fmt.Sprintf("%d other headers of over %d KiB are arriving: try again, or send a smaller one",
			maxLargeHeaders, smallHeader>>10),
	}
)

// arrival measures a header until it is complete.
type arrival struct {
	large chan struct{} // the listener's places for large ones

	mu           sync.Mutex
	bytes, lines int
	placed       bool
	refusal      *problem
}

func (a *arrival) add(read []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bytes += len(read)
	a.lines += bytes.Count(read, []byte("\n"))
}

// goOn is asked before each read. A further read shows that all that has come so far is header.
func (a *arrival) goOn() *problem {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.refusal != nil:
	case a.lines > 1+maxHeaderFields:
		a.refusal = errHeaderFields
	case a.bytes >= smallHeader && !a.placed:
		select {
		case a.large <- struct{}{}:
			a.placed = true
		default:
			a.refusal = errLargeHeaders
		}
	}
	return a.refusal
}

func (a *arrival) refused() *problem {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.refusal
}

// end makes way for the next header.
func (a *arrival) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.placed {
		<-a.large
	}
	a.bytes = 0
	a.lines = 0
	a.placed = false
}

// checkFields refuses a header whose surplus fields came with its last read.
func checkFields(header http.Header) error {
	fields := 1 // Host is kept apart
	for _, values := range header {
		fields += len(values)
	}
	if fields > maxHeaderFields {
		return errHeaderFields
	}
	return nil
}
