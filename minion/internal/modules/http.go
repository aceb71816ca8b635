package modules

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/version"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// MinRequestInterval is the least pause between the requests of a wait. Salt makes none.
const MinRequestInterval = 100 * time.Millisecond

func httpFunctions() []*env.Func {
	lacks := []string{"cookies", "persist_session", "data_render", "header_render", "headers_out", "stream", "handle"}
	return []*env.Func{
		function.Define("http.query", "Send an HTTP request, and return its body.", httpQuery).Lacks(lacks...),
		function.Define("http.wait_for_successful_query", "Repeat an HTTP request until it gives no error.", httpWait).
			Lacks(lacks...),
	}
}

type urlArgs struct {
	URL string `arg:"url,required"`
}

type requestArgs struct {
	Method     string      `arg:"method,keyword" default:"GET"`
	Params     *value.Dict `arg:"params,keyword"`
	Data       any         `arg:"data,keyword" doc:"The body; a dict is sent as a form."`
	DataFile   string      `arg:"data_file,keyword" doc:"A local file that holds the body."`
	FormData   bool        `arg:"formdata,keyword" doc:"Send the body as a file in a multipart form."`
	FormField  string      `arg:"formdata_fieldname,keyword"`
	FormFile   string      `arg:"formdata_filename,keyword"`
	Headers    *value.Dict `arg:"header_dict,keyword"`
	HeaderList []string    `arg:"header_list,keyword"`
	HeaderFile string      `arg:"header_file,keyword" doc:"A local file with a header on each line."`
	Agent      string      `arg:"agent,keyword"`
	Username   string      `arg:"username,keyword"`
	Password   string      `arg:"password,keyword"`
	Auth       []string    `arg:"auth,keyword" doc:"A name and a password."`

	VerifySSL any         `arg:"verify_ssl,keyword" doc:"False accepts any certificate; a path is taken as ca_bundle."`
	CABundle  string      `arg:"ca_bundle,keyword" doc:"A file of the authorities to trust, in place of the system's."`
	Cert      []string    `arg:"cert,keyword" doc:"The client's certificate and key, in one file or two."`
	Opts      *value.Dict `arg:"opts,keyword" doc:"Options for this call: http_request_timeout, verify_ssl, ca_bundle, cert."`

	Decode     bool   `arg:"decode,keyword" doc:"Also return the body as data, under dict."`
	DecodeType string `arg:"decode_type,keyword" default:"auto" doc:"json, yaml, plain or auto."`
	DecodeBody bool   `arg:"decode_body,keyword" default:"true" doc:"False returns the body as bytes."`
	Status     bool   `arg:"status,keyword"`
	GetHeaders bool   `arg:"headers,keyword"`
	Text       bool   `arg:"text,keyword"`
	TextOut    string `arg:"text_out,keyword,alias=decode_out" doc:"A local file to write the body to."`
	RaiseError bool   `arg:"raise_error,keyword" default:"true"`
	Test       bool   `arg:"test,keyword" doc:"Send nothing, or send the request to test_url."`
	TestURL    string `arg:"test_url,keyword"`

	Ignored *value.Dict `arg:"**kwargs" doc:"Ignored, as in Salt. There is one client, whatever backend says."`
}

type queryArgs struct {
	urlArgs
	requestArgs
}

// form encodes a dict in its own order.
func form(d *value.Dict) string {
	var pairs []string
	for key, v := range d.All() {
		pairs = append(pairs, url.QueryEscape(value.Str(key))+"="+url.QueryEscape(value.Str(v)))
	}
	return strings.Join(pairs, "&")
}

// body returns what to send, and its type.
func (a queryArgs) body() (text, contentType string, err error) {
	if fields, isForm := a.Data.(*value.Dict); isForm {
		text = form(fields)
	} else if err := function.Convert(a.Data, &text); err != nil {
		return "", "", function.Invalid("data must be a text or a dict; for JSON, use the filter tojson")
	}
	if a.DataFile != "" {
		if text, err = fsedit.ReadText(a.DataFile); err != nil {
			return "", "", err
		}
	}
	if !a.FormData {
		return text, "application/x-www-form-urlencoded", nil
	} else if a.FormField == "" {
		return "", "", function.Invalid("formdata_fieldname is required when formdata=True")
	}
	var encoded strings.Builder
	parts := multipart.NewWriter(&encoded)
	part, _ := parts.CreateFormFile(a.FormField, a.FormFile) // writing to memory cannot fail
	_, _ = io.WriteString(part, text)
	_ = parts.Close()
	return encoded.String(), parts.FormDataContentType(), nil
}

func (a queryArgs) request(ctx context.Context) (*http.Request, error) {
	body, contentType, err := a.body()
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, strings.ToUpper(a.Method), a.URL, strings.NewReader(body))
	if err != nil || !files.IsWeb(a.URL) {
		return nil, function.Invalid("url must be an http or https URL, and method a word")
	}
	request.URL.RawQuery = strings.Trim(request.URL.RawQuery+"&"+form(a.Params), "&")
	if _, isForm := a.Data.(*value.Dict); isForm || a.FormData || request.Method == http.MethodPost {
		request.Header.Set("Content-Type", contentType)
	}
	request.Header.Set("User-Agent", cmp.Or(a.Agent, "Salt/"+version.Salt+" http.query()"))
	for key, v := range a.Headers.All() {
		request.Header.Set(value.Str(key), value.Str(v))
	}
	if a.HeaderFile != "" {
		text, err := fsedit.ReadText(a.HeaderFile)
		if err != nil {
			return nil, err
		}
		a.HeaderList = strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n")
	}
	for _, line := range a.HeaderList {
		if key, text, isHeader := strings.Cut(line, ":"); isHeader {
			request.Header.Set(strings.TrimSpace(key), strings.TrimSpace(text))
		}
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	if len(a.Auth) == 2 {
		request.SetBasicAuth(a.Auth[0], a.Auth[1])
	} else if a.Username != "" {
		request.SetBasicAuth(a.Username, a.Password)
	}
	return request, nil
}

// client takes each setting from the argument, the opts argument or the minion's options.
func (a queryArgs) client(e *Env) (*http.Client, error) {
	option := func(name string) any { return cmp.Or(a.Opts.Get(name), e.Opts.Get(name)) }
	verify := cmp.Or(a.VerifySSL, option("verify_ssl"), any(true))
	bundle, _ := option("ca_bundle").(string)
	if path, isPath := verify.(string); isPath && strings.Contains(path, "/") {
		bundle = path
	}
	var verifies bool
	var timeout float64
	err := errors.Join(function.Convert(verify, &verifies),
		function.Convert(a.Opts.Get("http_request_timeout"), &timeout))
	if a.Cert == nil {
		err = errors.Join(err, function.Convert(option("cert"), &a.Cert))
	}
	if err != nil {
		return nil, function.Invalid("one of verify_ssl, cert and http_request_timeout %v", err)
	}
	client := e.Files.HTTP(!verifies)
	client.Timeout = cmp.Or(seconds(timeout), client.Timeout)
	settings := client.Transport.(*http.Transport).TLSClientConfig
	if bundle = cmp.Or(a.CABundle, bundle); bundle != "" && verifies && strings.HasPrefix(a.URL, "https") {
		authorities, err := os.ReadFile(bundle)
		settings.RootCAs = x509.NewCertPool()
		if err != nil || !settings.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("ca_bundle %s: %w", bundle,
				cmp.Or(err, errors.New("it holds no certificate in PEM form")))
		}
	}
	if len(a.Cert) > 0 {
		pair, err := tls.LoadX509KeyPair(a.Cert[0], a.Cert[len(a.Cert)-1])
		if err != nil {
			return nil, fmt.Errorf("cert %s: %w", a.Cert[0], err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return client, nil
}

func httpQuery(ctx context.Context, e *Env, a queryArgs) (*value.Dict, error) {
	result := value.NewDict()
	if a.Test && a.TestURL == "" {
		return result, nil
	} else if a.Test {
		a.URL = a.TestURL
		result.Set("test", true)
	}
	request, err := a.request(ctx)
	if err != nil {
		return nil, err
	}
	client, err := a.client(e)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		if a.Status {
			result.Set("status", 0)
		}
		result.Set("error", connectionProblem(err))
		return result, context.Cause(ctx)
	}
	defer response.Body.Close()
	return result, a.read(response, result)
}

// connectionProblem words an error as Python does, and leaves out the URL, which may hold a secret.
func connectionProblem(err error) string {
	if number, ok := errors.AsType[syscall.Errno](err); ok {
		text := number.Error()
		return fmt.Sprintf("[Errno %d] %s", int(number), strings.ToUpper(text[:1])+text[1:])
	}
	return errors.Unwrap(err).Error()
}

func readBody(response *http.Response) ([]byte, error) {
	read := func(r io.Reader) ([]byte, error) {
		raw, err := io.ReadAll(io.LimitReader(r, fileserver.MaxTextSize+1))
		if len(raw) > fileserver.MaxTextSize {
			return nil, fmt.Errorf("the answer has more than %d bytes; fetch it with cp.get_url",
				fileserver.MaxTextSize)
		}
		return raw, err
	}
	raw, err := read(response.Body)
	if err != nil || len(raw) == 0 || response.Header.Get("Content-Encoding") != "gzip" {
		return raw, err
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(raw))
	if err != nil {
		return nil, err
	}
	return read(unpacked)
}

// read puts the parts of a response that were asked for into result.
func (a queryArgs) read(response *http.Response, result *value.Dict) error {
	raw, err := readBody(response)
	if err != nil {
		return err
	}
	body := value.TextOrBytes(string(raw))
	if !a.DecodeBody {
		body = value.Bytes(raw)
	}
	if response.StatusCode >= 300 && a.RaiseError {
		result.Set("status", response.StatusCode)
		result.Set("error", "HTTP "+strings.Replace(response.Status, " ", ": ", 1))
		result.Set("body", body)
		return nil
	}
	result.Set("body", body)
	if a.TextOut != "" {
		if err := os.WriteFile(a.TextOut, raw, 0o666); err != nil {
			return err
		}
	}
	if a.Status {
		result.Set("status", response.StatusCode)
	}
	if a.GetHeaders {
		headers := map[string]string{}
		for key, texts := range response.Header {
			headers[key] = strings.Join(texts, ",")
		}
		result.Set("headers", value.Of(headers))
	}
	if a.Decode {
		kind := strings.Replace(a.DecodeType, "auto", cmp.Or(response.Header.Get("Content-Type"), "json"), 1)
		var data any
		switch {
		case strings.Contains(kind, "xml"):
			return errors.New("Natron does not decode XML; leave decode out, or set decode_type to plain")
		case strings.Contains(kind, "json"):
			data, err = pyjson.Loads(string(raw))
			result.Set("dict", data)
		case strings.Contains(kind, "yaml"):
			data, err = yaml.Load(string(raw))
			result.Set("dict", data)
		case a.DecodeType == "auto" || a.DecodeType == "plain":
			a.Text = true
		default:
			result.Set("error",
				"Invalid decode_type specified. Valid decode types are: ('json', 'xml', 'yaml', 'plain')")
		}
	}
	if a.Text {
		result.Set("text", body)
	}
	return err
}

func httpWait(ctx context.Context, e *Env, a struct {
	urlArgs
	WaitFor  float64 `arg:"wait_for" default:"300" doc:"Seconds after which the last answer is returned."`
	Interval float64 `arg:"request_interval,keyword" doc:"Seconds between requests."`
	requestArgs
}) (*value.Dict, error) {
	deadline := time.Now().Add(seconds(a.WaitFor))
	for {
		result, err := httpQuery(ctx, e, queryArgs{a.urlArgs, a.requestArgs})
		_, hopeless := errors.AsType[*function.InvocationError](err)
		if hopeless || err == nil && !result.Has("error") || time.Now().After(deadline) {
			return result, err
		}
		if err := sleep(ctx, max(seconds(a.Interval), MinRequestInterval)); err != nil {
			return nil, err
		}
	}
}
