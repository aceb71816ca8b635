// Package jobclient publishes jobs and waits for them, for commands, the API and orchestration alike.
//
// It uses only subjects, so it works over any connection. Each targeted minion ends with exactly one outcome: its
// return, or the reason for its silence.
package jobclient
