package files

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
)

// WebOptions vary a download.
type WebOptions struct {
	SkipVerify bool // verify_ssl: False
	UseETag    bool // keep the cached copy if the server says that it is current
}

// StatusError is a web server's refusal. Not Found counts as fs.ErrNotExist.
type StatusError struct {
	URL  string
	Code int
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("Error: HTTP %d: %s reading %s", e.Code, http.StatusText(e.Code), e.URL)
}

// Is implements errors.Is.
func (e *StatusError) Is(target error) bool {
	return target == fs.ErrNotExist && e.Code == http.StatusNotFound
}

// HTTP returns a client with the minion's proxy and time limits.
func (c *Client) HTTP(skipVerify bool) *http.Client {
	cfg := c.config
	return &http.Client{Timeout: cfg.HTTPRequestTimeout, Transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: cfg.HTTPConnectTimeout}).DialContext,
		TLSHandshakeTimeout: cfg.HTTPConnectTimeout,
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: skipVerify},
		DisableKeepAlives:   true,
		DisableCompression:  true, // a .tar.gz served with Content-Encoding must keep its hash
		Proxy: func(r *http.Request) (*url.URL, error) {
			if slices.Contains(cfg.NoProxy, r.URL.Hostname()) {
				return nil, nil
			} else if cfg.ProxyHost == "" {
				return http.ProxyFromEnvironment(r)
			}
			proxy := &url.URL{Scheme: "http", Host: net.JoinHostPort(cfg.ProxyHost, strconv.Itoa(cfg.ProxyPort))}
			if cfg.ProxyUsername != "" {
				proxy.User = url.UserPassword(cfg.ProxyUsername, cfg.ProxyPassword)
			}
			return proxy, nil
		},
	}}
}

// Download fetches an http or https URL into the cache and returns its path.
// A caller that knows the file's hash checks CachePath first.
func (c *Client) Download(ctx context.Context, location, saltenv string, opts WebOptions) (string, error) {
	dest, err := c.CachePath(location, saltenv)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(dest); err == nil && opts.UseETag {
		if tag, err := os.ReadFile(dest + ".etag"); err == nil {
			request.Header.Set("If-None-Match", string(tag))
		}
	}
	response, err := c.HTTP(opts.SkipVerify).Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return "", fmt.Errorf("Error: %w reading %s", failure.Err, Redact(location))
	} else if err != nil {
		return "", err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusNotModified:
		return dest, nil
	case http.StatusOK:
	default:
		return "", &StatusError{Redact(location), response.StatusCode}
	}
	err = c.store(dest, func(w io.Writer) error {
		limit := int64(c.config.HTTPMaxBody)
		if n, err := io.Copy(w, io.LimitReader(response.Body, limit+1)); err != nil {
			return fmt.Errorf("Error: %w reading %s", err, Redact(location))
		} else if n > limit {
			return fmt.Errorf("%s is larger than http_max_body (%d bytes); raise that option", Redact(location), limit)
		}
		return nil
	})
	if tag := response.Header.Get("ETag"); err == nil && opts.UseETag && tag != "" {
		err = os.WriteFile(dest+".etag", []byte(tag), 0o600)
	}
	return dest, err
}
