package loglimit

// Dropped and Refused name what a line of the log tells of. Given as the value of one of its
// fields, they are counted in the metrics, also when the line itself is held back.
type (
	Dropped string
	Refused string
)

// What was taken in, or was on its way, and has been given up.
const (
	DroppedReturn     Dropped = "return"
	DroppedEvent      Dropped = "event"
	DroppedLiveEvent  Dropped = "live_event"
	DroppedJob        Dropped = "job"
	DroppedRecord     Dropped = "record"
	DroppedUnread     Dropped = "unread_record"
	DroppedReaction   Dropped = "reaction"
	DroppedSinkRecord Dropped = "sink_record"
	DroppedMessage    Dropped = "bus_message"
	DroppedRequest    Dropped = "request"
	DroppedConnection Dropped = "connection"
)

// What was turned away.
const (
	RefusedSignIn     Refused = "sign_in"
	RefusedRequest    Refused = "request"
	RefusedAccess     Refused = "access"
	RefusedData       Refused = "minion_data"
	RefusedConnection Refused = "connection"
	RefusedMaster     Refused = "master"
	RefusedSite       Refused = "site"
)

// All of them, so that each count can start at 0.
var (
	AllDropped = []Dropped{
		DroppedReturn, DroppedEvent, DroppedLiveEvent, DroppedJob, DroppedRecord, DroppedUnread,
		DroppedReaction, DroppedSinkRecord, DroppedMessage, DroppedRequest, DroppedConnection,
	}
	AllRefused = []Refused{RefusedSignIn, RefusedRequest, RefusedAccess, RefusedData, RefusedConnection, RefusedMaster, RefusedSite}
)
