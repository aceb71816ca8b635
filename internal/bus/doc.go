// Package bus is the NATS bus inside a master: the embedded servers, every
// subject with its message type, the durable logs, and the copying of those
// logs between masters. Outside programs use package bus/client; this package
// serves Natron's own parts and changes with them.
//
// A [Node] is one master's place on the bus. Its parts talk through typed
// subjects: an [Endpoint] for a request with a reply, a [Topic] for a live
// notice that may be missed. What must not be missed goes into a [Log], which
// acknowledges a record only once it is on disk. The STATE log keeps the newest
// record of each subject and is read through [Table] views in memory; the
// EVENTS log keeps jobs, returns and events within an age and a size.
//
// Nothing here waits for a slow party. A request has a deadline, an endpoint a
// limit on handlers and on its backlog, and a connection that stops reading is
// cut off and logged. Only Log.Append blocks, until the disk has the record.
package bus
