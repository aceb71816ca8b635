package guides

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const folder = "../../docs/guides"

// A step is a command with its output, or a file with its text.
type step struct {
	hosts   []string
	command string
	status  int
	path    string
	text    string
}

var (
	earlierPage = regexp.MustCompile(`continues from \[[^]]+]\(([\w-]+\.md)\)`)
	codeBlock   = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	prompt      = regexp.MustCompile(`^(\w+)# (.*)`)
	fileHeading = regexp.MustCompile(`^(?:#!.*\n)?# ([\w, ]+): (/\S+)\n`)
	exitComment = regexp.MustCompile(`# exits with (\d+)$`)
)

func readSteps(t *testing.T, page string) (steps []step) {
	t.Helper()
	text := harness.Read(t, folder, page)
	if earlier := earlierPage.FindStringSubmatch(text); earlier != nil {
		steps = readSteps(t, earlier[1])
	}
	for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
		language, body := block[1], block[2]
		file := fileHeading.FindStringSubmatch(body)
		switch {
		case language == "console":
			steps = append(steps, readCommands(t, body)...)
		case file != nil:
			steps = append(steps, step{hosts: strings.Split(file[1], ", "), path: file[2], text: body})
		case language != "text":
			t.Fatalf("%s has a block that is no console, file or text, so nothing tests it:\n%s", page, body)
		}
	}
	return steps
}

func readCommands(t *testing.T, block string) (steps []step) {
	t.Helper()
	for line := range strings.Lines(block) {
		found := prompt.FindStringSubmatch(line)
		if found == nil {
			if len(steps) == 0 {
				t.Fatalf("a console block must begin with a command:\n%s", block)
			}
			steps[len(steps)-1].text += line
			continue
		}
		next := step{hosts: []string{found[1]}, command: found[2]}
		if comment := exitComment.FindStringSubmatch(next.command); comment != nil {
			next.status, _ = strconv.Atoi(comment[1])
		}
		steps = append(steps, next)
	}
	return steps
}

func hostsOf(steps []step) (hosts []string) {
	for _, s := range steps {
		hosts = append(hosts, s.hosts...)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

const ids = `\d{20}|[0-9a-f]{12}-[0-9a-f]{16}`

// varying matches what differs from run to run.
const varying = ids + `|\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?|\d\d:\d\d:\d\d\.\d+|\d+(?:\.\d+)? ?m?s\b|(?:[0-9a-f]{2}:){31}[0-9a-f]{2}`

var (
	idForm      = regexp.MustCompile(ids)
	varyingForm = regexp.MustCompile(varying)
)

// match reports whether a command printed what the page shows, and adds the ids in it to known.
func match(shown, printed string, known map[string]string) bool {
	oneLine := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	shown = oneLine(shown)
	var fixed []string
	for _, part := range varyingForm.Split(shown, -1) {
		fixed = append(fixed, regexp.QuoteMeta(part))
	}
	pattern := strings.Join(fixed, "("+varying+")")
	pattern = regexp.MustCompile(` ?\\\.\\\.\\\. ?`).ReplaceAllString(pattern, ".*?")
	found := regexp.MustCompile("^" + pattern + "$").FindStringSubmatch(oneLine(printed))
	if found == nil {
		return false
	}
	for i, value := range varyingForm.FindAllString(shown, -1) {
		if idForm.MatchString(value) {
			known[value] = found[i+1]
		}
	}
	return true
}

func TestMatch(t *testing.T) {
	const shown = "job 20270102000000000001 took 12 ms\n...\nweb1:  True\n"
	known := map[string]string{}
	if !match(shown, "job 20300102030405060708 took 1.5 s\na\nb\nweb1: True", known) {
		t.Error("only the id, the time and the elided lines differ")
	}
	if known["20270102000000000001"] != "20300102030405060708" {
		t.Errorf("the ids are %v", known)
	}
	for _, printed := range []string{"", "job 20300102030405060708 took 1 s\nweb1: False", "job 20300102030405060708 took 1 s\nweb1: True\nmore"} {
		if match(shown, printed, known) {
			t.Errorf("%q matches", printed)
		}
	}
	if match("", "a warning", known) {
		t.Error("a command that is shown as silent may print")
	}
}
