// Package reactors tests what acts on events against real masters, minions,
// databases and NATS clients, and measures the reactor beside Salt's.
//
// testdata/answers.json holds what Salt does with the reactor files and
// orchestrations in testdata/tree. `go test -run LikeSalt -record` writes it
// anew from the newest Salt in SALT_BINS.
package reactors
