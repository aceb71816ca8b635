// Package estate tests a whole estate of real processes: under faults, with a
// checker that reads the history afterwards, and in a long soak.
// docs/design/testing.md has the commands.
package estate
