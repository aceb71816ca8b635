package wire

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"time"
	"unicode/utf8"
)

// Version is the protocol version of Salt 3006.12 and later, in which each minion has a session key.
const Version = 3

// BadLoad is the clear reply to a request that fails a check. A minion answers
// it by signing in again, so it must never stand for a passing fault.
const BadLoad = "bad load"

// CutOff is the native minion's return for a job that its last run left unfinished. It is an unknown outcome.
const CutOff = "ERROR: the minion or its host stopped while the job was under way, so it is unknown how far it got"

// ProbeFunction, with ProbeArgument, is the job by which a master asks whose a connection is.
const (
	ProbeFunction = "config.get"
	ProbeArgument = "metaproxy"
)

// BroadcastTopic is the topic that every minion under zmq_filtering subscribes to.
const BroadcastTopic = "broadcast"

// MaxIDLength is the longest minion id: the longest name of a key file.
const MaxIDLength = 255

// ValidID reports whether id may name a minion, and so a file in a key folder.
func ValidID(id string) bool {
	return id != "" && id != "." && id != ".." && len(id) <= MaxIDLength &&
		utf8.ValidString(id) && !strings.ContainsAny(id, "/\\\x00")
}

// Topic returns the minion's own topic under zmq_filtering.
func Topic(id string) string {
	sum := sha1.Sum([]byte(id))
	return hex.EncodeToString(sum[:])
}

// JID returns the job id for a moment: UTC as YYYYMMDDhhmmssffffff.
func JID(t time.Time) string {
	return strings.Replace(t.UTC().Format(jidLayout), ".", "", 1)
}

const jidLayout = "20060102150405.000000"

// JIDTime returns the moment in a job id, and whether it holds one.
func JIDTime(jid string) (time.Time, bool) {
	if len(jid) < 20 || len(jid) > 20 && jid[20] != '_' {
		return time.Time{}, false
	}
	t, err := time.Parse(jidLayout, jid[:14]+"."+jid[14:20])
	return t, err == nil
}

// Stamp returns the `_stamp` of an event fired at t.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000000") + "+00:00" }
