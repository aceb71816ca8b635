package sinks

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	webhookTimeout = 30 * time.Second
	// maxRetryAfter bounds how long a receiver can ask the sink to wait.
	maxRetryAfter = time.Minute
)

// webhook posts batches of events as JSON, or in the form of a template.
type webhook struct {
	URL      string            `arg:"url,required"`
	Secret   string            `arg:"secret"`
	Headers  *value.Dict       `arg:"headers"`
	CAFile   string            `arg:"ca"`
	Tags     []string          `arg:"tags"`
	Results  bool              `arg:"results"`
	Template string            `arg:"template"`
	Batch    function.Opt[int] `arg:"batch"`
}

// poster is a webhook with its connections.
type poster struct {
	webhook
	client *http.Client
}

func newWebhook(cfg *config.Master, _ string) (destination, error) {
	p := &poster{}
	if err := bindSettings(cfg, "webhook", &p.webhook); err != nil {
		return nil, fmt.Errorf("its options, such as webhook.url, are not valid: %w", err)
	}
	if err := p.check(); err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	if p.CAFile != "" {
		pem, err := os.ReadFile(p.CAFile)
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.Join(fmt.Errorf("webhook.ca must name a file of certificates, which %s is not", p.CAFile), err)
		}
	}
	p.client = &http.Client{
		Transport: transport, Timeout: webhookTimeout,
		// A redirect would turn the POST into a GET, whose success would lose the events.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return p, nil
}

// check names neither the URL nor a header's value, since both may hold a token.
func (w webhook) check() error {
	if address, err := url.Parse(w.URL); err != nil || address.Host == "" ||
		address.Scheme != "http" && address.Scheme != "https" {
		return errors.New("webhook.url must begin with https:// or http://")
	}
	if rows := w.batchRows(); rows < 1 || rows > batchRows {
		return fmt.Errorf("webhook.batch is %d; use 1 to %d", rows, batchRows)
	}
	for name, text := range w.Headers.All() {
		if !httpguts.ValidHeaderFieldName(value.Str(name)) || !httpguts.ValidHeaderFieldValue(value.Str(text)) {
			return fmt.Errorf("webhook.headers has %s, whose name or value HTTP does not allow", value.Repr(name))
		}
	}
	if _, err := jinja.Inspect(context.Background(), "webhook.template", w.Template, jinja.Syntax{}); err != nil {
		return fmt.Errorf("webhook.template cannot be read: %w", err)
	}
	if err := (subject.Scope{Tags: w.Tags}).Check(); err != nil {
		return fmt.Errorf("webhook.tags: %w", err)
	}
	return nil
}

func (w webhook) wants(tag string) bool { return subject.MatchesAny(w.Tags, tag) }

// batchRows is 1 with a template, since a chat shows one message for each request.
func (w webhook) batchRows() int {
	if w.Template != "" {
		return w.Batch.Or(1)
	}
	return w.Batch.Or(100)
}

func (w webhook) body(ctx context.Context, rows []row) ([]byte, error) {
	events := value.NewList()
	for _, r := range rows {
		e, _ := subject.Scope{Withhold: !w.Results}.Show(r.event)
		object := e.Object()
		if e.Withheld {
			object.Set("withheld", true)
		}
		events.Append(object)
	}
	encoded := wire.Marshal(events)
	if w.Template == "" {
		text, _ := wire.AppendJSON(nil, encoded)
		return text, nil
	}
	decoded, _ := value.Items(encoded.Value())
	env := jinja.Env{AllowUndefined: true, Globals: map[string]any{
		"events": value.NewList(decoded...), "event": decoded[0],
	}}
	text, err := env.Render(ctx, "webhook.template", w.Template)
	if err != nil {
		return nil, refusal{err}
	}
	return bytes.TrimSpace([]byte(text)), nil
}

func (p *poster) write(ctx context.Context, rows []row) error {
	body, err := p.body(ctx, rows)
	if len(body) == 0 { // the template has nothing to say of these
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.URL, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "natron")
	for name, text := range p.Headers.All() {
		request.Header.Set(value.Str(name), value.Str(text))
	}
	if p.Secret != "" {
		now := strconv.FormatInt(time.Now().Unix(), 10)
		mac := hmac.New(sha256.New, []byte(p.Secret))
		mac.Write([]byte(now + "."))
		mac.Write(body)
		request.Header.Set("Natron-Timestamp", now)
		request.Header.Set("Natron-Signature", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	}
	reply, err := p.client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer reply.Body.Close()
	_, _ = io.CopyN(io.Discard, reply.Body, 64<<10) // so that the connection can be used again
	return p.judge(ctx, reply)
}

func (p *poster) judge(ctx context.Context, reply *http.Response) error {
	err := fmt.Errorf("%s answers %d %s", reply.Request.URL.Host, reply.StatusCode, http.StatusText(reply.StatusCode))
	switch status := reply.StatusCode; {
	case status >= http.StatusOK && status < http.StatusMultipleChoices:
		return nil
	case status == http.StatusRequestEntityTooLarge:
		return refusal{err}
	case status == http.StatusBadRequest, status == http.StatusUnprocessableEntity:
		return rejection{error: err, signature: strconv.Itoa(status), probe: func(ctx context.Context, r row) error {
			return p.write(ctx, []row{r})
		}}
	}
	if seconds, unreadable := strconv.Atoi(reply.Header.Get("Retry-After")); unreadable == nil {
		sleep.For(ctx, time.Duration(min(seconds, int(maxRetryAfter.Seconds())))*time.Second)
	}
	return err
}

func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}

func (p *poster) tidy(context.Context) (bool, error) { return false, nil }

func (p *poster) close() { p.client.CloseIdleConnections() }
