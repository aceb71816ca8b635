package rollouts

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Each minion is a letter, and a capital one fails. The oldest at work ends first.
func TestTheOrderOfABatch(t *testing.T) {
	for _, c := range []struct {
		options      subject.BatchOptions
		groups, want string
	}{
		{subject.BatchOptions{Size: "2"}, "abcde", "ab . c . d . e . ."},
		{subject.BatchOptions{Size: "1,2,50%"}, "abcdefgh", "a . bc . . defg . h . . . ."},
		{subject.BatchOptions{Size: "1,9,2"}, "abc", "a . bc . ."},
		{subject.BatchOptions{Size: "%1"}, "ab", "a . b ."},
		{subject.BatchOptions{Size: "1,50%"}, "ab cdef", "a . b . c . de . f . ."},
		{subject.BatchOptions{Size: "2", FailHard: true}, "aBcde", "aB . c . ."},
		{subject.BatchOptions{Size: "1", MaxFailures: "2"}, "AbCd", "A . b . C ."},
		{subject.BatchOptions{Size: "1", MaxFailures: "0"}, "aBc", "a . B ."},
		{subject.BatchOptions{Size: "1", MaxFailures: "26%"}, "ABcd", "A . B ."},
		{subject.BatchOptions{Size: "1", MaxFailures: "1", MayFail: []string{"A"}}, "ABc", "A . B ."},
	} {
		j := journal{request: request{Batch: &subject.Batch{Options: c.options}}}
		for group := range strings.FieldsSeq(c.groups) {
			j.Groups = append(j.Groups, strings.Split(group, ""))
		}
		var got, atWork []string
		// Every step starts from the journal, as a master does that takes over.
		for p := replay(j); !p.over(); p = replay(j) {
			var step subject.Step
			if step.Started = p.start(p.room(0)); step.Started != nil {
				atWork = append(atWork, step.Started...)
				got = append(got, strings.Join(step.Started, ""))
			} else {
				step.Ended = []subject.Ending{{Minion: atWork[0]}}
				if atWork[0] < "a" {
					step.Ended[0].Retcode = 1
				}
				p.apply(step)
				step.Halt = p.tooManyFailures()
				atWork, got = atWork[1:], append(got, ".")
			}
			j.steps = append(j.steps, step)
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%+v over %s: got %s, want %s", c.options, c.groups, got, c.want)
		}
	}
}
