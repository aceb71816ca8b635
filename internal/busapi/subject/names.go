package subject

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"
)

// MinionID names a minion.
type MinionID = string

// JID names a job.
type JID = string

const (
	// TopSite is the name of a site that has been given none.
	TopSite = "top"
	// inventoryRows is how many rows hold a site's minions, so that one minion's change rewrites only a few others.
	inventoryRows = 64
)

// Digest returns a short hash of texts.
func Digest(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return hex.EncodeToString(sum[:12])
}

// CheckSiteName returns why a text cannot name a site, or nil.
// With two characters or more, NAME@ never reads as a matcher.
func CheckSiteName(name string) error {
	if len(name) < 2 || len(name) > 128 || strings.ContainsFunc(name, func(r rune) bool { return !siteLetter(r) }) {
		return fmt.Errorf(
			"%.140q cannot name a site: set bus.site to 2 to 128 letters, digits, dots, dashes or underscores", name)
	}
	return nil
}

func siteLetter(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("._-", r)
}

// SiteNamedAfter returns the default name for a syndic's site.
func SiteNamedAfter(syndic MinionID) string {
	name := []rune(strings.Map(func(r rune) rune {
		if siteLetter(r) {
			return r
		}
		return '_'
	}, syndic))
	for len(string(name)) > 128 {
		name = name[:len(name)-1]
	}
	return string(name) + "__"[:max(0, 2-len(name))]
}

// Split takes ID@SITE apart. The site is "" if there is no @.
func Split(name MinionID) (id MinionID, site string) {
	if at := strings.LastIndexByte(name, '@'); at >= 0 {
		return name[:at], name[at+1:]
	}
	return name, ""
}

// Relay returns the name under which a bridge holds a stock syndic's connection. No minion can have it.
func Relay(syndic MinionID) MinionID { return "/" + syndic }

// SyndicOf undoes Relay, and reports whether the name was one.
func SyndicOf(name MinionID) (MinionID, bool) { return strings.CutPrefix(name, "/") }

// The kinds of the STATE log that are named outside their tables.
const (
	KeyKind       = "key"
	MineKind      = "mine"
	IdentityKind  = "identity"
	ConsumersKind = "consumers"
	DoneKind      = "done"
	FedKind       = "fed"
)
