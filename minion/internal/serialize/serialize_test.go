package serialize

import (
	"testing"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestTOML(t *testing.T) {
	data, _ := yaml.Load(`{a: {b: {c: 1.5}}, "x y": [1, "two"], on_: true, list: [{n: 1}, {n: 2, sub: {k: v}}]}`)
	want := "\"x y\" = [ 1, \"two\",]\non_ = true\n\n[[list]]\nn = 1\n\n[[list]]\nn = 2\n\n[list.sub]\nk = \"v\"\n\n[a.b]\nc = 1.5\n"
	if got, err := Dump("toml", data, nil); got != want || err != nil {
		t.Errorf("got %v\n%s", err, got)
	}
}

func TestConfigParserRoundTrip(t *testing.T) {
	data := value.NewDict("s", value.NewDict("a", "x\ny", "b", ""))
	text, _ := Dump("configparser", data, nil)
	if back, err := Load("configparser", text, nil); err != nil || !value.Equal(back, data) {
		t.Errorf("%q reads back as %s, %v", text, value.Repr(back), err)
	}
}
