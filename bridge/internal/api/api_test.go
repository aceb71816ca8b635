package api

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

func defaults(t testing.TB) *Server {
	cfg, err := config.LoadMaster(config.Source{})
	if err != nil {
		t.Fatal(err)
	}
	return &Server{cfg: cfg, rest: cfg.REST}
}

func TestOpenAPIDescribesTheRoutes(t *testing.T) {
	file, err := os.ReadFile("../../../docs/reference/openapi.yaml")
	if err != nil {
		t.Fatal(err)
	}
	text := string(file)
	loaded, err := yaml.Load(text)
	if err != nil {
		t.Fatal(err)
	}
	document, _ := loaded.(*value.Dict)
	var described, served []string
	for path := range document.Dict("paths").All() {
		for method, operation := range document.Dict("paths").Dict(path).All() {
			if d, ok := operation.(*value.Dict); ok {
				described = append(described,
					fmt.Sprintf("%s %s, token: %v", strings.ToUpper(value.Str(method)), path, !d.Has("security")))
			}
		}
	}
	for _, r := range defaults(t).routeTable() {
		served = append(served,
			fmt.Sprintf("%s %s, token: %v", r.method, strings.Replace(r.path, "...}", "}", 1), r.session))
	}
	slices.Sort(described)
	slices.Sort(served)
	if diff := cmp.Diff(served, described); diff != "" {
		t.Errorf("-served +described:\n%s", diff)
	}
	for _, reference := range regexp.MustCompile(`\$ref: "#/(.*?)"`).FindAllStringSubmatch(text, -1) {
		if _, found := value.Traverse(document, reference[1], "/"); !found {
			t.Errorf("there is no %s", reference[1])
		}
	}
	if clients, _ := value.Traverse(document, "components/schemas/Command/properties/client/enum", "/"); !value.Equal(clients, value.StringList(clientNames)) {
		t.Errorf("the description has the clients %s, want %q", value.Repr(clients), clientNames)
	}
}

func TestFormatFollowsAccept(t *testing.T) {
	for accept, want := range map[string]format{
		"": asJSON, "*/*": asJSON, "application/json, text/plain, */*": asJSON, "text/html,*/*;q=0.8": asJSON,
		"application/x-yaml, application/json": asJSON,
		"application/x-yaml":                   asYAML, "application/x-yaml, */*": asYAML,
		"application/json;q=0.5, application/x-yaml": asYAML,
		"text/html": "", "application/json;q=0, */*": "",
	} {
		if got, _ := formatFor([]string{accept}); got != want {
			t.Errorf("%q gives %q, want %q", accept, got, want)
		}
	}
}

// FuzzCommand checks that a body gives either commands or a refusal with a status of 400 to 499.
func FuzzCommand(f *testing.F) {
	types := []string{"application/json", "text/yaml", "application/x-www-form-urlencoded"}
	for _, seed := range []string{
		`{"tgt": ["a", 1], "tgt_type": "list", "fun": ["a.b"], "arg": [[{"a": 1e999}]], "timeout": NaN}`,
		"tgt=*&fun=a.b&arg=[&kwarg=%zz&arg=1&timeout=-1",
		"- {tgt: &a [*a], fun: !!binary AA==}", `[{"fun": "a.b", "arg": "x=1", "kwarg": {"__user__": 1}}]`,
	} {
		for kind := range types {
			f.Add(seed, uint8(kind))
		}
	}
	s := defaults(f)
	s.signatures.Runner = func(_, keyword string) bool { return keyword == "tgt" }
	f.Fuzz(func(t *testing.T, text string, kind uint8) {
		check := func(err error) bool {
			if err != nil && problemOf(err).status/100 != 4 {
				t.Errorf("status %d: %v", problemOf(err).status, err)
			}
			return err == nil
		}
		x, capacity := &exchange{Server: s}, 1<<20
		var err error
		if x.body, err = parseBody(types[int(kind)%len(types)], text); !check(err) ||
			!check(measure(x.body, 0, &capacity)) {
			return
		}
		commands, err := x.commands()
		check(err)
		for _, command := range commands {
			job, runner := &fields{command: command.Clone()}, &fields{command: command.Clone()}
			x.prepareJob(job, "batch")
			x.prepareRunner(runner, "runner", false)
			check(job.err)
			check(runner.err)
		}
	})
}
