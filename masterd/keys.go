package masterd

import (
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/keys"
	"github.com/natron-salt/natron/masterd/internal/wheel"
)

// ErrKeysLocked means that another process has the key folder.
var ErrKeysLocked = keys.ErrLocked

// LockKeys takes the key folder for this process, waiting up to timeout.
func LockKeys(pkiDir string, timeout time.Duration) (unlock func(), err error) {
	return keys.Lock(pkiDir, timeout)
}

// What salt-key shares with the wheel functions.
type (
	// KeyClient lists and changes keys over the bus, and makes key pairs.
	KeyClient = wheel.Env
	// KeyInclude names the further folders that a change applies to.
	KeyInclude = wheel.Include
	// KeySigning describes a signature of the master's key.
	KeySigning = wheel.Signing
)

// KeyFoldersNamed returns the folders that a word of `salt-key -l` stands for, or nil.
func KeyFoldersNamed(word string) []subject.Folder { return wheel.FoldersNamed(word) }

// KeysIn returns the part of a list that lies in some folders.
func KeysIn(list subject.KeyList, folders ...subject.Folder) subject.KeyList {
	return wheel.Only(list, folders...)
}

// KeyNames returns the ids by folder, as Salt shows them. The given folders are there even if empty.
func KeyNames(list subject.KeyList, always ...subject.Folder) *value.Dict {
	return wheel.Names(list, always...)
}

// KeyTexts returns each key as show writes it, by folder and id.
func KeyTexts(list subject.KeyList, show func(pem string) string) *value.Dict {
	return wheel.Texts(list, show)
}

// SortedKeyIDs returns the ids of one folder in Salt's order.
func SortedKeyIDs(folder map[subject.MinionID]string) []subject.MinionID {
	return wheel.SortedIDs(folder)
}
