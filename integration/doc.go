// Package integration tests whole estates as real processes, and holds the
// benchmarks. Tests against real Salt find it through SALT_BINS, which lists
// folders of its programs joined by colons, and skip without it.
package integration
