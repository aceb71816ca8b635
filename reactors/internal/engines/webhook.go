package engines

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// The bounds of the webhook engine, which anyone who reaches its port may call.
const (
	maxHookBody        = 4 << 20
	maxHookHeaders     = 64 << 10
	maxHookConnections = 64
	hookTimeout        = 30 * time.Second
)

// newWebhook returns the engine that fires salt/engines/hook/PATH for each POST.
func newWebhook(e entry) (engine, error) {
	var a struct {
		Address     string `arg:"address"`
		Port        int    `arg:"port" default:"5000"`
		Certificate string `arg:"ssl_crt"`
		Key         string `arg:"ssl_key"`
	}
	switch err := function.BindSettings(e.settings, &a); {
	case err != nil:
		return nil, err
	case a.Port < 1 || a.Port > 65535:
		return nil, fmt.Errorf("its port is %d; use 1 to 65535", a.Port)
	case (a.Certificate == "") != (a.Key == ""):
		return nil, errors.New("it has only one of ssl_crt and ssl_key, and would serve without TLS: give both")
	}
	return func(ctx context.Context) error {
		listener, err := net.Listen("tcp", net.JoinHostPort(a.Address, strconv.Itoa(a.Port)))
		if err != nil {
			return err
		}
		defer listener.Close()
		listener = netutil.LimitListener(listener, maxHookConnections)
		server := &http.Server{
			Handler: http.HandlerFunc(e.serveHook), MaxHeaderBytes: maxHookHeaders,
			ReadHeaderTimeout: hookTimeout / 3, ReadTimeout: hookTimeout, WriteTimeout: 2 * hookTimeout,
			IdleTimeout: time.Second,
			ErrorLog:    e.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		if a.Key != "" {
			return server.ServeTLS(listener, a.Certificate, a.Key)
		}
		return server.Serve(listener)
	}, nil
}

// serveHook answers 200 only once the event is stored.
func (e entry) serveHook(w http.ResponseWriter, r *http.Request) {
	tag := "salt/engines/hook" + r.URL.Path
	if r.Method != http.MethodPost {
		http.Error(w, "use POST", http.StatusMethodNotAllowed)
		return
	}
	if len(tag) > maxTag {
		http.Error(w, fmt.Sprintf("a tag may have %d bytes", maxTag), http.StatusRequestURITooLong)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxHookBody))
	if err != nil {
		http.Error(w, fmt.Sprintf("a body may have %d MiB: %v", maxHookBody>>20, err), http.StatusRequestEntityTooLarge)
		return
	}
	headers := value.NewDict("Host", r.Host)
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		headers.Set(name, strings.Join(r.Header[name], ","))
	}
	from, _, _ := net.SplitHostPort(r.RemoteAddr)
	denial, err := subject.FireHook.Call(r.Context(), e.conn, subject.Hook{
		Caller: subject.Caller{From: from}, Event: subject.NewEvent(tag, value.NewDict("headers", headers, "body", body)),
	})
	switch {
	case err != nil:
		http.Error(w, "the event cannot be stored just now", http.StatusServiceUnavailable)
	case denial.Reason != "":
		w.Header().Set("Retry-After", strconv.Itoa(int(denial.RetryAfter.Seconds())))
		http.Error(w, denial.Reason, http.StatusTooManyRequests)
	}
}
