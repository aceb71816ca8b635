package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheJournalOutlivesARestartAndStaysSmall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache", "started_jobs")
	j, _ := openJournal(path, 5)
	write := func(e entry) {
		t.Helper()
		if err := j.write(e); err != nil {
			t.Fatal(err)
		}
	}
	write(entry{JID: "long", Fun: []string{"test.sleep"}})
	for i := range 40 {
		write(entry{JID: fmt.Sprint(i)})
		write(entry{JID: fmt.Sprint(i), Ended: true})
		if i == 20 { // an operator clears the cache
			os.RemoveAll(filepath.Dir(path))
		}
	}
	content, _ := os.ReadFile(path)
	if lines := strings.Count(string(content), "\n"); lines > 15 {
		t.Errorf("the file has %d lines", lines)
	}
	if err := os.WriteFile(path, append(content, `{"jid":"tor`...), 0o600); err != nil {
		t.Fatal(err)
	}

	j, _ = openJournal(path, 5)
	write(entry{JID: "after the torn line"})
	j, err := openJournal(path, 5)
	if got := fmt.Sprint(j.unended()); err != nil || got != "[{long [test.sleep]  false} {after the torn line []  false}]" {
		t.Errorf("the unended jobs are %s, error %v", got, err)
	}
	if !j.has("39") || j.has("0") {
		t.Errorf("it knows the latest job: %t; the oldest: %t", j.has("39"), j.has("0"))
	}
}
