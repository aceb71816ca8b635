package jobclient

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Outcome is what one minion did with a job.
type Outcome struct {
	Minion subject.MinionID
	// Return is the minion's load, and nil if it did not return. Reason then says why.
	Return wire.Fields
	Reason string
	// Site is set for a return from a site below.
	Site string
	// Stage is how far the job has got.
	Stage subject.Stage
	// Clone is set if several hosts share the id. Return is then one that failed, if any did, and Others has the rest.
	Clone  subject.Clone
	Others []wire.Fields
}

// Retcode returns the job's status on the minion: the worst, for a job of several functions.
func (o Outcome) Retcode() int {
	if o.Return == nil {
		return 1
	}
	if o.SilentHosts() > 0 {
		return cmp.Or(retcodeOf(o.Return), 1)
	}
	return retcodeOf(o.Return)
}

// Failed reports whether the job's status on the minion is not 0, or its return denies success.
func (o Outcome) Failed() bool {
	success := o.Return.Get("success")
	return o.Retcode() != 0 || !success.IsNil() && !success.Truth()
}

// Drifts reports whether the job has not failed, and was a dry run that would change something.
func (o Outcome) Drifts() bool {
	return !o.Failed() && (subject.HasPendingStates(o.Return) || slices.ContainsFunc(o.Others, subject.HasPendingStates))
}

// SilentHosts counts the hosts of a cloned id that have not returned.
func (o Outcome) SilentHosts() int { return max(len(o.Clone.Addresses)-1-len(o.Others), 0) }

// with adds the return of another host.
func (o Outcome) with(other wire.Fields) Outcome {
	if retcodeOf(o.Return) == 0 && retcodeOf(other) != 0 {
		o.Return, other = other, o.Return
	}
	o.Others = append(o.Others, other)
	return o
}

func retcodeOf(ret wire.Fields) int {
	retcode := ret.Get("retcode")
	codes := append(retcode.Items(), retcode)
	byFunction, _ := wire.Split(retcode)
	for _, f := range byFunction {
		codes = append(codes, f.Value)
	}
	worst := 0
	for _, code := range codes {
		if n, _ := code.Int(); n != 0 && (worst == 0 || int(n) > worst) {
			worst = int(n)
		}
	}
	return worst
}

// HostName is how the return at an index of Outcome.Others is shown. No id can be like it.
func HostName(id subject.MinionID, index int) string { return id + "/" + strconv.Itoa(index+2) }
