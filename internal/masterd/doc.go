// Package masterd is the folder of the master's decisions, one package a service.
//
// A service is New, which subscribes so that nothing is missed, and where it has
// work of its own also Run. Services reach one another only through the bus.
package masterd
