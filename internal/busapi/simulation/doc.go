// Package simulation runs an estate of masters, sites and consumers in one goroutine, on the packages store, feed and
// consumer, with disks, clocks and a network of its own. A seed decides all that happens, so it replays exactly.
// docs/design/testing.md has the commands.
package simulation
