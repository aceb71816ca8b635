package monitor

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

func started(t *testing.T) *Monitor {
	m, err := Start("127.0.0.1:0", hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

func scraped(m *Monitor) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	m.scrape(w, nil)
	return w
}

func TestAScrapeIsInPrometheussFormat(t *testing.T) {
	m := started(t)
	m.Read(func(report Report) { report(SiteUp, 1, "a\"},b=\"\n\xff\\") })
	m.Counter(Jobs, "sent", "error")("sent")
	timed := m.Histogram(RequestSeconds)
	timed(2*time.Second, "file")
	timed(-time.Second, "file")
	text := scraped(m).Body.String()
	for _, line := range []string{
		"# HELP natron_site_up " + SiteUp.Help, "# TYPE natron_site_up gauge", `natron_site_up{site="a\"},b=\"\n�\\"} 1`,
		"# TYPE natron_jobs_total counter", `natron_jobs_total{outcome="sent"} 1`, `natron_jobs_total{outcome="error"} 0`,
		"# TYPE natron_request_seconds histogram", `natron_request_seconds_bucket{request="file",le="1"} 1`,
		`natron_request_seconds_bucket{request="file",le="+Inf"} 2`, "# TYPE process_max_fds gauge",
	} {
		if strings.Count(text, "\n"+line+"\n") != 1 {
			t.Errorf("the line %s is not there once", line)
		}
	}
}

func TestScrapesAtOnceAreBounded(t *testing.T) {
	m := started(t)
	reading := make(chan struct{})
	m.Read(func(Report) {
		reading <- struct{}{}
		<-t.Context().Done()
	})
	for range maxScrapes {
		go scraped(m)
		<-reading
	}
	if status := scraped(m).Code; status != http.StatusServiceUnavailable {
		t.Errorf("a further scrape gets %d", status)
	}
}
