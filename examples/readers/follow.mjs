// Prints each event through a durable consumer, also across restarts of this program and the loss of a master.
// An event can come again after either, and its id tells.
//
//   npm install
//   node follow.mjs tls://salt1:4222,tls://salt2:4222 natron-ca.pem dashboard.nk dashboard 'ev.salt.job.*.ret.*'
import { readFileSync } from "node:fs";
import { connect, nkeyAuthenticator } from "@nats-io/transport-node";
import { AckPolicy, jetstreamManager } from "@nats-io/jetstream";

const [servers, caFile, keyFile, name, subject = "ev.>"] = process.argv.slice(2);

const connection = await connect({
  servers: servers.split(","),
  tls: { caFile, servername: "natron" }, // every master's certificate has this name, also when it is reached by address
  authenticator: nkeyAuthenticator(Buffer.from(readFileSync(keyFile, "utf8").trim())),
  maxReconnectAttempts: -1,
  waitOnFirstConnect: true, // or the client forgets a master that is down at its start, and never moves to it
});
process.on("SIGTERM", () => connection.flush().then(() => process.exit(0)));

const manager = await jetstreamManager(connection, { domain: "natron" });
await manager.consumers.add("EVENTS", { durable_name: name, filter_subject: subject, ack_policy: AckPolicy.Explicit, ack_wait: 5e9 });
const consumer = await manager.jetstream().consumers.get("EVENTS", name);

for await (const message of await consumer.consume()) {
  const event = message.json();
  console.log(event.id, event.tag, JSON.stringify(event.data));
  message.ack(); // after the work, so that a crash repeats an event and loses none
}
