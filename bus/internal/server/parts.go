package server

import (
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
)

// localKey derives a part's key from the bus key. Whoever has that could also join as a master.
func localKey(secret keyring.Secret, part subject.Part) nkeys.KeyPair {
	key, _ := nkeys.FromRawSeed(nkeys.PrefixByteUser, secret.Derive(32, "part", string(part))) // any 32 bytes do
	return key
}

// LocalCredentials returns those with which a part dials any master, on a host that has the bus key.
func LocalCredentials(secret keyring.Secret, part subject.Part) (rpc.Credentials, error) {
	authority, err := linkAuthority(secret)
	return rpc.Credentials{Authority: authority, Key: localKey(secret, part), Name: keyring.BusKeyFile}, err
}

// localPart returns the credential that a key stands for if it derives from the bus key, and whether it does.
func (s *Servers) localPart(key string) (subject.Reader, bool) {
	for _, secret := range s.options.Secrets() {
		for _, part := range subject.AllParts {
			if public, _ := localKey(secret, part).PublicKey(); public == key {
				return subject.Reader{Key: key, Part: part}, true
			}
		}
	}
	return subject.Reader{}, false
}

// admitPart lets a part into the services' own account, confined to the subjects that it needs.
func (s *Servers) admitPart(c server.ClientAuthentication, credential subject.Reader) bool {
	node, named := strings.CutPrefix(c.GetOpts().Name, rpc.PartPrefix)
	if !named || !subject.IsNodeOf(node, credential.Key) {
		return s.refuse(c, credential, "refused a part's credential to another program: use `natron reader add`")
	}
	publish, subscribe := credential.Part.Rights().Subjects(rpc.BootID(node))
	c.RegisterUser(&server.User{Username: credential.Key, Permissions: permissions(publish, subscribe)})
	_, known := s.readerWith(credential.Key) // a removal may have looked for connections just before
	return known
}
