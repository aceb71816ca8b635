package reactors

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
)

// results runs an orchestration, and returns the ids of the steps that succeeded and of those that did not.
func (m master) results(args ...string) (passed, failed string) {
	m.t.Helper()
	var report struct {
		Data map[string]map[string]struct {
			ID     string `json:"__id__"`
			Result bool
		}
	}
	m.Run("salt-run", append([]string{"state.orch", "--out=json"}, args...)...).JSON(&report)
	ids := map[bool][]string{}
	for _, steps := range report.Data {
		for _, step := range steps {
			ids[step.Result] = append(ids[step.Result], step.ID)
		}
	}
	slices.Sort(ids[true])
	slices.Sort(ids[false])
	return strings.Join(ids[true], " "), strings.Join(ids[false], " ")
}

func TestAnUnknownIDFailsAStep(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "nodegroups: {webs: [web1, wbe2]}", map[string]string{"roster": "", "states/fine.sls": "fine: test.nop", "states/roll.sls": `
list: {salt.function: [name: test.ping, tgt: [web1, wbe2], tgt_type: list]}
text: {salt.function: [name: test.ping, tgt: 'web1,wbe2', tgt_type: list]}
compound: {salt.function: [name: test.ping, tgt: 'web* and L@web1,wbe2', tgt_type: compound]}
group: {salt.function: [name: test.ping, tgt: webs, tgt_type: nodegroup]}
batch: {salt.function: [name: test.ping, tgt: [web1, wbe2], tgt_type: list, batch: 1]}
subset: {salt.function: [name: test.ping, tgt: [web1, wbe2], tgt_type: list, subset: 1]}
state: {salt.state: [sls: fine, tgt: [web1, wbe2], tgt_type: list, expect_minions: False]}
alone: {salt.state: [sls: fine, tgt: [wbe2], tgt_type: list, expect_minions: False]}
ssh: {salt.state: [sls: fine, tgt: [wbe2], tgt_type: list, ssh: True, expect_minions: False]}
after: {test.nop: [require: [list]]}
excused: {salt.function: [name: test.ping, tgt: [web1, wbe2], tgt_type: list, fail_minions: wbe2]}
allowed: {salt.state: [sls: fine, tgt: [web1, wbe2], tgt_type: list, allow_fail: 1]}
negated: {salt.function: [name: test.ping, tgt: 'web* and not L@wbe2', tgt_type: compound]}
`}).start()
	m.native("web1")
	passed, failed := m.results("roll")
	equal(t, "passed", passed, "allowed excused negated")
	equal(t, "failed", failed, "after alone batch compound group list ssh state subset text")
	m.Run("salt", "-N", "webs", "test.ping").Want(1, "wbe2: it has no accepted key")
}

func TestStepsTakeTheFormsThatSLSFilesHave(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "", map[string]string{"states/fine.sls": "fine: test.nop", "states/forms.sls": `
glob: {salt.function: [name: test.ping, tgt: ['10*'], timeout: [30], ret: ['']]}
number: {salt.function: [name: test.ping, tgt: [101], tgt_type: list]}
kwarg: {salt.function: [name: test.echo, tgt: 101, kwarg: [text: hi]]}
state: {salt.state: [sls: [fine], tgt: 101, allow_fail: '0']}
runners: {salt.parallel_runners: [runners: test.arg]}
listed: {salt.parallel_runners: [runners: [a: [name: test.sleep, kwarg: [s_time: 0]]]]}
several: {salt.function: [name: test.ping, tgt: [101, 102]]}
`}).start()
	m.native("101")
	passed, failed := m.results("forms", "saltenv=[base]")
	equal(t, "passed", passed, "glob kwarg listed number runners state")
	equal(t, "failed", failed, "several")
}

func TestAValueMatchesItselfAfterAnEvent(t *testing.T) {
	t.Parallel()
	const values = `[9007199254740993, 18446744073709551615, 20270101060756716207, -9223372036854775809, 1.5, 1.0e+22,
		web1, '007', true, [20270101060756716208], {a: 20270101060756716209}]`
	m := newMaster(t, "", map[string]string{
		"states/send.sls": "seen: {salt.runner: [name: event.send, tag: seen, data: {id: " + values + "}]}\n" +
			"other: {salt.runner: [name: event.send, tag: seen, data: {id: '101'}]}",
		"states/wait.sls": "all: {salt.wait_for_event: [name: seen, id_list: " + values + "]}\n" +
			"digits: {salt.wait_for_event: [name: seen, id_list: [101]]}\n" +
			"near: {salt.wait_for_event: [name: seen, id_list: [9007199254740992, 7], timeout: 0.5]}",
	}).start()
	ctx, stop := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for ctx.Err() == nil {
			_ = m.Command(ctx, "salt-run", "state.orch", "send").Run() // the last one is killed
		}
	})
	passed, failed := m.results("wait")
	stop()
	sending.Wait()
	equal(t, "passed and failed", passed+", "+failed, "all digits, near")
	m.await("seen", "9007199254740993,18446744073709551615,")
}
