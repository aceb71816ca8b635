package apply

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

func TestHTTPTrustsOnlyWhatItIsTold(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	h := newHost(t,
		"ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		"states/t.sls", strings.ReplaceAll(`
unknown: {http.query: [name: URL, status: 200]}
bundle: {http.query: [name: URL, status: 200, ca_bundle: "@/ca.pem"]}
unchecked: {http.query: [name: URL, status: 200, verify_ssl: false]}
missing: {http.query: [name: URL, status: 200, ca_bundle: "@/none.pem"]}`, "URL", `"`+server.URL+`"`))
	if comments := h.expect("False True True False"); !strings.Contains(comments, "none.pem") {
		t.Error(comments)
	}
}

func TestDryWaitSendsNothingAndEndsAtOnce(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	h := newHost(t,
		"states/t.sls", `w: {http.wait_for_successful_query: [name: "`+server.URL+`", status: 200, wait_for: 9999]}`)
	if h.expect("None", "test=True"); requests.Load() != 0 {
		t.Errorf("%d requests", requests.Load())
	}
}

func TestConditionsThatCannotRunSayWhy(t *testing.T) {
	for condition, want := range map[string]string{
		"all(x for x in m_ret)": "loop.until_no_eval",
		"m_ret['absent'] == 1":  "absent",
		"int(m_ret['a']) == 0":  "int() needs a number",
	} {
		h := newHost(t,
			"states/t.sls", `u: {loop.until: [name: test.echo, m_args: [{a: b}], condition: "`+condition+`"]}`)
		if comments := h.expect("False"); !strings.Contains(comments, want) {
			t.Errorf("%s: %s", condition, comments)
		}
	}
}

func TestEnvironEndsWithTheJob(t *testing.T) {
	t.Setenv("NT_SHARED", "")
	h := newHost(t, "states/t.sls", `
NT_OWN: {environ.setenv: [value: a]}
NT_SHARED: {environ.setenv: [value: b, update_minion: true]}`)
	h.expect("True+ True+")
	h.expect("True+ True")
	if _, leaked := os.LookupEnv("NT_OWN"); leaked {
		t.Error("NT_OWN outlived its job")
	}
}
