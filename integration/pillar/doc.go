// Package pillar measures pillar compilation beside real Salt, and compares the
// two on git sources. Both need SALT_BINS.
package pillar
