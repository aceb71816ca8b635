// Package doctor tests `natron doctor` from the built binary: on made-up estates,
// beside live masters of each release in SALT_BINS, and on public production trees.
package doctor
