// Package pillar tests pillar, gitfs and master_tops on a running master, and
// measures pillar compilation. With SALT_BINS it holds real Salt to the same answers.
package pillar
