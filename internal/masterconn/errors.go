package masterconn

import (
	"errors"
	"fmt"
)

var (
	errSilent = errors.New("it did not answer the sign-in")
	errFull   = errors.New("it has reached its max_minions")
)

// Each sentence that starts with a capital is Salt's, since operators search logs for them.

// PendingError says that the minion's key waits for an operator.
type PendingError struct{ ID string }

func (e *PendingError) Error() string {
	return fmt.Sprintf("The Salt Master has cached the public key for this node; accept it there with `salt-key -a %s`", e.ID)
}

// RejectedError says that the master has rejected the minion's key, or holds another for its id.
type RejectedError struct{ ID string }

func (e *RejectedError) Error() string {
	return fmt.Sprintf("The Salt Master has rejected this minion's public key! To repair this, run `salt-key -d %s` there "+
		"and start this minion again, or set rejected_retry", e.ID)
}

// ExitStatus is Salt's.
func (*RejectedError) ExitStatus() int { return 77 }

// KeyChangedError says that the master offers a key other than the pinned one.
type KeyChangedError struct{ Offered, Pinned, Path string }

func (e *KeyChangedError) Error() string {
	return fmt.Sprintf("The master key has changed, the salt master could have been subverted, verify salt master's public key. "+
		"It offers %s, but %s holds %s. If `salt-key -F master` on the master shows the offered key, delete that file; "+
		"a running minion then reconnects by itself", e.Offered, e.Path, e.Pinned)
}

// FingerError says that the master's key is not the one that master_finger names.
type FingerError struct{ Offered, Configured string }

func (e *FingerError) Error() string {
	return fmt.Sprintf("The specified fingerprint in the master configuration file: %s Does not match the authenticating master's key: %s. "+
		"Compare master_finger with `salt-key -F master` on the master", e.Configured, e.Offered)
}

// ExitStatus is Salt's.
func (*FingerError) ExitStatus() int { return 42 }

// trustError is a fault that only an operator can repair.
type trustError struct{ error }

// needsOperator tells a master that answers and refuses from one that cannot be reached.
func needsOperator(err error) bool {
	return errors.Is(err, errFull) || errors.As(err, new(*PendingError)) || errors.As(err, new(*RejectedError)) ||
		errors.As(err, new(*KeyChangedError)) || errors.As(err, new(*FingerError)) || errors.As(err, new(trustError))
}
