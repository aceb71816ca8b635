package wire

// SiteRequest is the load in which a Natron syndic asks for the credentials of a link.
type SiteRequest struct {
	Format  int    `msgpack:"format"`  // of the records that it would send
	Site    string `msgpack:"site"`    // "" for the default name
	Cluster string `msgpack:"cluster"` // the secret that the syndics of one site share
	Key     string `msgpack:"key"`     // the public nkey of the link
	Pinned  string `msgpack:"pinned"`  // the master key that the syndic trusts, in PEM
	// Below names the sites below the asking one, by the digests of their secrets.
	Below map[string]string `msgpack:"below"`
}

// SiteReply answers a SiteRequest. Salt answers with an empty map.
type SiteReply struct {
	Format  int    `msgpack:"format"`
	Refusal string `msgpack:"refusal"`
	Site    string `msgpack:"site"`
	// Port is that of bus.listen, and "" if the syndic is to stay on Salt's protocol.
	// Host is "" for the address that it dialled.
	Host      string `msgpack:"host"`
	Port      string `msgpack:"port"`
	Authority string `msgpack:"authority"`
	// NextKey is the master key to pin, during a change of key.
	NextKey string `msgpack:"next_key"`
}
