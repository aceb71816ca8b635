package minion

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestScheduleAndStartupStates(t *testing.T) {
	t.Parallel()
	m, minion := pair(t, "startup_states: sls\nsls_list: [boot]", map[string]string{
		"states/boot.sls":   "'{{ opts.root_dir }}/booted': file.touch",
		"states/plan.sls":   "nightly: {schedule.present: [function: test.echo, job_args: [night], cron: '0 3 * * *', splay: 10]}",
		"states/pause.sls":  "nightly: schedule.disabled",
		"states/resume.sls": "nightly: schedule.enabled",
		"states/drop.sls":   "nightly: schedule.absent",
		"pillar/top.sls":    "base: {'*': [plan]}",
		"pillar/plan.sls":   "schedule: {often: {function: test.echo, args: [from-the-pillar], seconds: 1}}",
	})
	awaitFile(minion, "booted")
	watch(m)
	awaitFile(m, "events", `"return": "from-the-pillar"`, `"schedule": "often"`)

	for _, sls := range []string{"plan", "pause", "resume", "drop"} {
		m.Run("salt", "web1", "state.apply", sls, "test=True").Want(0, "Succeeded: 1 (unchanged=1")
		m.Run("salt", "web1", "state.apply", sls).Want(0, "Succeeded: 1 (changed=1)")
		minion.Run("salt-call", "state.apply", sls).Want(0, "Succeeded: 1\n")
		if sls == "plan" {
			minion.Stop()
			minion.Start()
			m.AwaitRun(0, "T03:00:", "salt", "web1", "schedule.show_next_fire_time", "nightly")
			m.Run("salt", "web1", "schedule.run_job", "nightly").Want(0)
			awaitFile(m, "events", `"return": "night"`)
		}
	}
	minion.Run("salt-call", "schedule.add", "soon", "function=test.echo", "job_args=[at-its-time]", "when="+time.Now().Add(4*time.Second).Format(time.DateTime)).Want(0)
	awaitFile(m, "events", `"return": "at-its-time"`)
	minion.Run("salt-call", "schedule.add", "bad", "function=test.ping", "cron=never").Want(1, "five fields")
}

func TestBeacons(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "").Start()
	watch(m)
	minion := harness.NewMinion(t, native(t), "web1", `
loop_interval: 0.2
module_dirs: [@DIR@/modules]
beacons:
  inotify: [files: {@DIR@/watched: {recurse: True, auto_add: True, exclude: ['*.swp']}}]
  load: [averages: {1m: [1000, 2000]}, run_once: True]
  memusage: [percent: 0%, run_once: True]
  diskusage: ['/': 0%, run_once: True]
  service: [services: {nginx: {onchangeonly: True}}]
  twilio_txt_msg: []`, m)
	harness.Write(t, minion.Dir, map[string]string{"watched/old": "", "up": "true", "modules/service": `#!/bin/sh
case $(cat) in
*'"describe"'*) echo '{"functions": {"status": ""}}';;
*) echo "{\"return\": $(cat ` + minion.Path("up") + `)}";;
esac`})
	harness.Check(t, os.Chmod(minion.Path("modules/service"), 0o755))
	minion.Start()
	const tag = "salt/beacon/web1/"
	awaitFile(m, "events", "salt/minion/web1/start", tag+"load/", tag+"memusage/", tag+"diskusage/", `"mount": "/"`, tag+"service/nginx", `"running": true`)
	minion.AwaitLog("the beacon twilio_txt_msg will not run")
	harness.Await(t, "the inotify beacon", func() error {
		harness.Write(t, minion.Dir, map[string]string{"watched/a.swp": "x", "watched/new/file": "x", "up": "false"})
		return harness.Holds(harness.Read(t, m.Path("events")), tag+"inotify/"+minion.Path("watched/new"), "IN_MODIFY", `"running": false`)
	})
	if events := harness.Read(t, m.Path("events")); strings.Contains(events, "a.swp") || strings.Count(events, tag+"memusage/") != 1 {
		t.Errorf("an excluded file was reported, or a beacon ran twice:\n%s", events)
	}
	m.Run("salt", "web1", "beacons.delete", "inotify").Want(0)
	if listed := m.Run("salt", "web1", "beacons.list").Want(0, "memusage").Out; strings.Contains(listed, "inotify") {
		t.Errorf("a deleted beacon is listed:\n%s", listed)
	}
}

func TestGrainsAndPillarFollowChanges(t *testing.T) {
	t.Parallel()
	m, minion := pair(t, "", map[string]string{
		"states/role.sls": "role: {grains.present: [value: db]}\ntags: {grains.list_present: [value: [a, b]]}",
		"pillar/top.sls":  "base: {'G@role:db': [db]}", "pillar/db.sls": "port: 5432",
	})
	minion.Run("salt-call", "state.apply", "role", "test=True").Want(0, "Succeeded: 2 (unchanged=2")
	minion.Run("salt-call", "state.apply", "role").Want(0, "Succeeded: 2 (changed=2)")
	m.Run("salt", "-C", "G@role:db and I@port:5432", "state.apply", "role").Want(0, "Succeeded: 2\n")
	awaitFile(minion, "grains", "role: db")

	harness.Write(t, m.Dir, map[string]string{"pillar/db.sls": "minion_blackout: True"})
	m.Run("salt", "web1", "saltutil.refresh_pillar").Want(0)
	m.Run("salt", "web1", "test.echo", "x").Want(1, "Minion in blackout mode")
}

func TestInTheBackground(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "").Start()
	minion := harness.NewMinion(t, native(t), "", "id: null\npidfile: /minion.pid\nlog_file: /minion.log\nlog_level_logfile: info", m)
	harness.Write(t, minion.Dir, map[string]string{"etc/salt/minion_id": "from-the-file\n", "minion.pid": fmt.Sprint(os.Getpid())})
	minion.Run("salt-minion", "-d").Want(0) // a stale pid file is not in the way
	pid, err := strconv.Atoi(strings.TrimSpace(harness.Read(t, minion.Path("minion.pid"))))
	if err != nil || pid == os.Getpid() {
		t.Fatalf("the pid file holds %d: %v", pid, err)
	}
	defer func() {
		harness.Check(t, syscall.Kill(pid, syscall.SIGTERM))
		harness.Await(t, "the pid file to go", func() error {
			if _, err := os.Stat(minion.Path("minion.pid")); err == nil {
				return errors.New("it is there")
			}
			return nil
		})
	}()
	m.AwaitPing("from-the-file")
	awaitFile(minion, "minion.log", "connected to master")
	if second := minion.Run("salt-minion"); second.Status == 0 || !strings.Contains(second.Err, fmt.Sprint(pid)) {
		t.Errorf("a second daemon: status %d: %s", second.Status, second.Err)
	}
}
