package guides

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// readOnly matches the commands that a reader would repeat until the estate has caught up.
var readOnly = regexp.MustCompile(`^(cat |diff |salt-key -[Lf]|natron (status|why|report|events|site list)|` +
	`salt-run (manage\.|batch\.status|jobs\.|reactor\.(history|list))|salt \S+ (test\.ping|pillar\.raw|grains\.get))`)

func TestGuides(t *testing.T) {
	pages, err := filepath.Glob(folder + "/*.md")
	harness.Check(t, err)
	for _, path := range pages {
		page := filepath.Base(path)
		t.Run(strings.TrimSuffix(page, ".md"), func(t *testing.T) {
			t.Parallel()
			steps := readSteps(t, page)
			if len(steps) == 0 {
				t.Skip("this page has no commands")
			}
			var salt harness.Programs
			if page == "switching.md" {
				salt = harness.Newest(t)
				steps = append(saltEstate(t, salt), steps...)
			}
			follow(t, startLab(t, hostsOf(steps)), steps)
		})
	}
}

// saltEstate returns the steps that set up what the reader of the switching guide has.
func saltEstate(t *testing.T, salt harness.Programs) []step {
	t.Helper()
	return readCommands(t, strings.ReplaceAll(harness.Read(t, "testdata", "salt-estate.txt"), "SALT_BIN", salt.Dir))
}

func follow(t *testing.T, l *lab, steps []step) {
	t.Helper()
	known := map[string]string{}
	for _, s := range steps {
		if s.path != "" {
			for _, host := range s.hosts {
				l.must(host, "install -D -m 644 /dev/stdin "+s.path, s.text)
			}
			continue
		}
		if strings.HasPrefix(s.command, "nats ") {
			harness.Need(t, "nats")
		}
		command := idForm.ReplaceAllStringFunc(s.command, func(id string) string { return known[id] })
		try := func() error {
			printed, status := l.run(s.hosts[0], command, "")
			if status != s.status || !match(s.text, printed, known) {
				return fmt.Errorf("%s# %s\nexits with %d, and prints:\n%s\nThe guide shows:\n%s", s.hosts[0], command, status, printed, s.text)
			}
			t.Logf("%s# %s\n%s", s.hosts[0], command, printed)
			return nil
		}
		if readOnly.MatchString(command) {
			harness.Await(t, "the output that the guide shows", try)
		} else {
			harness.Check(t, try())
		}
	}
}

// A reader may follow several guides, in any order.
func TestNoGuideOverwritesTheOptionsOfAnother(t *testing.T) {
	pages, err := filepath.Glob(folder + "/*.md")
	harness.Check(t, err)
	writers := map[string]string{}
	for _, page := range pages {
		for _, s := range readSteps(t, filepath.Base(page)) {
			if other := writers[s.path]; other != "" && other != page && strings.Contains(s.path, ".d/") {
				t.Errorf("%s and %s both write %s", other, page, s.path)
			}
			writers[s.path] = page
		}
	}
}
