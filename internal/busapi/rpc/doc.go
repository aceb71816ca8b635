// Package rpc carries typed requests and notices over the bus.
//
// An [Endpoint] takes a request and gives a reply. A [Topic] takes a notice that may be missed. Whatever crosses is
// encoded, so two services share no memory, and an error crosses as a [Code] and a text.
//
// Nothing here waits for a slow party. A request has a deadline, and is not run once that has passed. An endpoint has
// a limit on its handlers and on its backlog, and a connection that stops reading is cut off and logged.
package rpc
