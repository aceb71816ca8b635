package api

import (
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/natron-salt/natron/integration/internal/harness"
)

var record = flag.Bool("record", false, "write Salt's answers to testdata/salt.json")

// request is an entry of testdata/requests.yaml.
type request struct {
	name                            string
	As, Send, Type, Accept, Differs string
	Body                            any
	Status                          int
	Shape                           bool
}

// answer is what is compared of a reply. A refusal has no body, since Salt's is a page of HTML.
type answer struct {
	Status int `json:"status"`
	Body   any `json:"body,omitempty"`
}

func requests(t *testing.T) (all []request) {
	var document yaml.Node
	harness.Check(t, yaml.Unmarshal([]byte(harness.Read(t, "testdata/requests.yaml")), &document))
	for entries := document.Content[0].Content; len(entries) > 0; entries = entries[2:] {
		r := request{name: entries[0].Value}
		harness.Check(t, entries[1].Decode(&r))
		all = append(all, r)
	}
	return all
}

var varying = []struct {
	pattern *regexp.Regexp
	word    string
}{
	{regexp.MustCompile(`\b\d{20}\b`), "JID"},
	{regexp.MustCompile(`\b[0-9a-f]{64}\b`), "TOKEN"},
	{regexp.MustCompile(`\b\d{10}\.\d+\b`), "0"},
	{regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.+]+`), "STAMP"},
}

func shapeOf(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for key := range v {
			v[key] = shapeOf(v[key])
		}
		return v
	case []any:
		if len(v) > 0 {
			return []any{shapeOf(v[0])}
		}
		return v
	}
	return ""
}

// answers sends every request to the salt-api of some programs.
func answers(t *testing.T, programs harness.Programs) map[string]answer {
	grants := strings.ReplaceAll("\n"+harness.Read(t, "testdata/grants.yaml"), "\n", "\n    ")
	s := serve(harness.NewMaster(t, programs, strings.Replace(allClients, ", ssh", "", 1)+"worker_threads: 3\nnodegroups: {front: 'web*'}\n"+
		"publisher_acl_blacklist: {users: [barred], modules: ['system.*']}\nsharedsecret: "+secret+"\nexternal_auth:\n  sharedsecret:"+grants), "")
	s.fleet()
	all, tokens := map[string]answer{}, map[string]string{"": ""}
	for _, r := range requests(t) {
		if _, known := tokens[r.As]; !known {
			tokens[r.As] = s.login(r.As)
		}
		body, isText := r.Body.(string)
		if !isText && r.Body != nil {
			text, err := json.Marshal(r.Body)
			harness.Check(t, err)
			body = string(text)
		}
		method, path, _ := strings.Cut(cmp.Or(r.Send, "POST /"), " ")
		got := s.do(method, path, strings.ReplaceAll(body, "PASSWORD", secret), tokenHeader, tokens[r.As], "Content-Type", cmp.Or(r.Type, "application/json"), "Accept", r.Accept)
		a := answer{Status: got.status}
		if got.status >= 400 && !programs.Stock() {
			got.want(got.status)
		} else if got.status < 400 {
			for _, v := range varying {
				got.body = v.pattern.ReplaceAllString(got.body, v.word)
			}
			if json.Unmarshal([]byte(got.body), &a.Body) != nil {
				a.Body = got.body
			}
		}
		if r.Shape {
			a.Body = shapeOf(a.Body)
		}
		all[r.name] = a
	}
	return all
}

func recorded(t *testing.T) (all map[string]answer) {
	harness.Check(t, json.Unmarshal([]byte(harness.Read(t, "testdata/salt.json")), &all))
	return all
}

func TestRepliesAndVerdictsAreSalts(t *testing.T) {
	t.Parallel()
	salt, natron := recorded(t), answers(t, harness.Natron(t))
	differences := strings.ReplaceAll(harness.Read(t, "../../docs/reference/differences.md"), "`", "")
	for _, r := range requests(t) {
		want, known := salt[r.name]
		switch {
		case !known:
			t.Errorf("%s: Salt's answer is not recorded: run TestRecordIsCurrent with -record", r.name)
		case r.Status == 0:
		case r.Status == want.Status || r.Status < 400:
			t.Errorf("%s: Salt answers %d, so %d is not a stricter answer", r.name, want.Status, r.Status)
		default:
			want = answer{Status: r.Status}
			if !strings.Contains(differences, "| "+r.Differs+" |") {
				t.Errorf("%s: the docs list no difference %q", r.name, r.Differs)
			}
		}
		if diff := gocmp.Diff(want, natron[r.name]); diff != "" {
			t.Errorf("%s (-Salt +Natron):\n%s", r.name, diff)
		}
	}
}

func TestRecordIsCurrent(t *testing.T) {
	t.Parallel()
	programs := harness.Newest(t)
	if !strings.HasPrefix(programs.Name, "3008") {
		t.Skip("the record is that of Salt 3008")
	}
	got := answers(t, programs)
	if *record {
		var text strings.Builder
		for i, r := range requests(t) {
			name, _ := json.Marshal(r.name)
			line, err := json.Marshal(got[r.name])
			harness.Check(t, err)
			text.WriteString(map[bool]string{true: "{\n", false: ",\n"}[i == 0] + string(name) + ": " + string(line))
		}
		harness.Check(t, os.WriteFile("testdata/salt.json", []byte(text.String()+"\n}\n"), 0o644))
	}
	if diff := gocmp.Diff(recorded(t), got); diff != "" {
		t.Errorf("-recorded +Salt %s:\n%s", programs.Name, diff)
	}
}
