package subject

import "encoding/json"

// CauseStep says that a rule reacted to an event.
// A chain of them, oldest first and as JSON, is a job's cause. It is stored.
type CauseStep struct {
	Event string `json:"event"`
	Tag   string `json:"tag"`
	Rule  string `json:"rule"`
	// Key is set in the cause of a local reaction's job, and is the same for a repeat of that reaction.
	Key string `json:"key,omitempty"`
}

// ParseChain reads a cause. One that is no chain starts a new one.
func ParseChain(cause string) (chain []CauseStep) {
	_ = json.Unmarshal([]byte(cause), &chain)
	return chain
}
