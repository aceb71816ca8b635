// Package subject is the contract between the parts of a master: every subject, spelled once, with its message types.
//
// It holds no state and does no work. A type that says "It is stored" is part of the store's format.
package subject
