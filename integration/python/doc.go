// Package python tests the Python host with real Salt: every kind of plug-in on a master and on the native minion,
// and what a faulty one costs. Each folder of SALT_BINS must hold `python`, an interpreter that can import that Salt.
package python
