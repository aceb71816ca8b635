// Package minion tests the natron-minion binary as a daemon: under Natron's
// master and under each Salt in SALT_BINS, with several masters, and with faults.
// It also holds the benchmarks of its start and its size.
package minion
