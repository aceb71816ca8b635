package env

// Daemon is what only the running minion can do.
type Daemon interface {
	// KillJob ends one of the daemon's jobs, and reports whether it was running.
	KillJob(jid string) bool
}
