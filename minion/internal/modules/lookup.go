package modules

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/netinfo"
)

type hostArgs struct {
	Host       string `arg:"host,required"`
	Nameserver string `arg:"nameserver"`
}

type textArgs struct {
	Text string `arg:"instr,required"`
}

// lookupFunctions are the small ones that templates call to look something up or to compute it.
func lookupFunctions() []*env.Func {
	functions := []*env.Func{
		function.Define("dig.A", "Return a name's IPv4 addresses.", resolve("ip4")).Alias("dnsutil.A"),
		function.Define("dig.AAAA", "Return a name's IPv6 addresses.", resolve("ip6")).Alias("dnsutil.AAAA"),
		function.Define("dnsutil.serial", "Return a zone's serial number, which is kept as a grain.", dnsSerial),
		function.Define("http.query", "Send an HTTP request, and return its body.", httpQuery).Lacks("cert", "ca_bundle", "data_file", "header_file", "cookies", "formdata", "text_out"),
		function.Define("minion.list", "Return the keys of a master on this host, by folder.", minionList),
		function.Define("hashutil.base64_b64encode", "Encode a text as base64.", func(_ context.Context, _ *Env, a textArgs) (string, error) {
			return base64.StdEncoding.EncodeToString([]byte(a.Text)), nil
		}),
		function.Define("hashutil.base64_b64decode", "Decode base64.", func(_ context.Context, _ *Env, a textArgs) (any, error) {
			raw, err := base64.StdEncoding.DecodeString(a.Text)
			return value.TextOrBytes(string(raw)), err
		}).Alias("hashutil.base64_decodestring"),
		function.Define("hashutil.digest", "Return the digest of a text.", func(_ context.Context, _ *Env, a struct {
			textArgs
			Checksum string `arg:"checksum" default:"md5"`
		}) (string, error) {
			return digestOf(a.Text, a.Checksum)
		}),
		function.Define("hashutil.hmac_compute", "Return the HMAC-SHA256 of a text.", func(_ context.Context, _ *Env, a struct {
			Text   string `arg:"string,required"`
			Secret string `arg:"shared_secret,required"`
		}) (string, error) {
			mac := hmac.New(sha256.New, []byte(a.Secret))
			mac.Write([]byte(a.Text))
			return hex.EncodeToString(mac.Sum(nil)), nil
		}),
		function.Define("random.get_str", "Return random letters and digits.", func(_ context.Context, _ *Env, a struct {
			Length int `arg:"length" default:"20"`
		}) (string, error) {
			if a.Length < 0 || a.Length > 1<<20 {
				return "", function.Invalid("length must be between 0 and %d", 1<<20)
			}
			var text strings.Builder
			for text.Len() < a.Length {
				raw := make([]byte, 48)
				_, _ = rand.Read(raw) // it never fails
				text.WriteString(strings.NewReplacer("+", "", "/", "").Replace(base64.StdEncoding.EncodeToString(raw)))
			}
			return text.String()[:a.Length], nil
		}),
	}
	for _, kind := range []string{"md5", "sha256", "sha512"} {
		functions = append(functions, function.Define("hashutil."+kind+"_digest", "Return the "+kind+" digest of a text.",
			func(_ context.Context, _ *Env, a textArgs) (string, error) { return digestOf(a.Text, kind) }))
	}
	return functions
}

func resolve(network string) func(context.Context, *Env, hostArgs) ([]string, error) {
	return func(ctx context.Context, _ *Env, a hostArgs) (addresses []string, _ error) {
		resolver := net.DefaultResolver
		if a.Nameserver != "" {
			resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(a.Nameserver, "53"))
			}}
		}
		ctx, cancel := context.WithTimeout(ctx, 5*netinfo.LookupTimeout)
		defer cancel()
		found, err := resolver.LookupIP(ctx, network, a.Host)
		// Only "no such name" is an empty answer; a DNS outage must not empty a firewall's list.
		if failure, ok := errors.AsType[*net.DNSError](err); ok && !failure.IsNotFound {
			return nil, err
		}
		for _, ip := range found {
			addresses = append(addresses, ip.String())
		}
		return addresses, nil
	}
}

func dnsSerial(ctx context.Context, e *Env, a struct {
	Zone   string `arg:"zone" default:""`
	Update bool   `arg:"update" doc:"Count it up."`
}) (string, error) {
	key, today := strings.TrimSuffix("dnsserial_"+a.Zone, "_"), time.Now().Format("20060102")+"01"
	stored := value.Str(lookup(e.Grains(), key, "", ""))
	if !a.Update {
		return cmp.Or(stored, today), nil
	}
	if n, err := strconv.Atoi(stored); err == nil && stored >= today {
		today = strconv.Itoa(n + 1)
	}
	return today, saveArgs{}.save(ctx, e, value.NewDict(key, today))
}

func minionList(_ context.Context, e *Env, _ none) (map[string][]string, error) {
	keys := map[string][]string{}
	dir := e.Opts.Text("pki_dir")
	if filepath.Base(dir) == "minion" {
		dir = filepath.Join(filepath.Dir(dir), "master")
	}
	for _, folder := range []string{"minions", "minions_pre", "minions_rejected", "minions_denied"} {
		entries, _ := os.ReadDir(filepath.Join(dir, folder)) // a folder that is missing holds no keys
		keys[folder] = nil
		for _, entry := range entries {
			if entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), ".") {
				keys[folder] = append(keys[folder], entry.Name())
			}
		}
	}
	return keys, nil
}

type queryArgs struct {
	URL        string      `arg:"url,required"`
	Method     string      `arg:"method,keyword" default:"GET"`
	Params     *value.Dict `arg:"params,keyword"`
	Data       any         `arg:"data,keyword" doc:"The body; a dict is sent as a form."`
	Headers    *value.Dict `arg:"header_dict,keyword"`
	HeaderList []string    `arg:"header_list,keyword"`
	Username   string      `arg:"username,keyword"`
	Password   string      `arg:"password,keyword"`
	VerifySSL  bool        `arg:"verify_ssl,keyword" default:"true"`
	Decode     bool        `arg:"decode,keyword" doc:"Also return the body as data, under dict."`
	DecodeType string      `arg:"decode_type,keyword" default:"auto" doc:"json, yaml or auto."`
	Status     bool        `arg:"status,keyword"`
	GetHeaders bool        `arg:"headers,keyword"`
	Text       bool        `arg:"text,keyword"`
	RaiseError bool        `arg:"raise_error,keyword" default:"true"`
	Backend    string      `arg:"backend,keyword" doc:"Accepted; there is one client."`
}

func form(d *value.Dict) string {
	values := url.Values{}
	for key, v := range d.All() {
		values.Add(value.Str(key), value.Str(v))
	}
	return values.Encode()
}

func (a queryArgs) request(ctx context.Context) (*http.Request, error) {
	body, _ := value.Text(a.Data)
	fields, isForm := a.Data.(*value.Dict)
	if isForm {
		body = form(fields)
	}
	request, err := http.NewRequestWithContext(ctx, strings.ToUpper(a.Method), a.URL, strings.NewReader(body))
	if err != nil || !files.IsWeb(a.URL) {
		return nil, function.Invalid("url must be an http or https URL, and method a word")
	}
	request.URL.RawQuery = strings.Trim(request.URL.RawQuery+"&"+form(a.Params), "&")
	if isForm {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for key, v := range a.Headers.All() {
		request.Header.Set(value.Str(key), value.Str(v))
	}
	for _, line := range a.HeaderList {
		key, text, _ := strings.Cut(line, ":")
		request.Header.Set(strings.TrimSpace(key), strings.TrimSpace(text))
	}
	if a.Username != "" {
		request.SetBasicAuth(a.Username, a.Password)
	}
	return request, nil
}

func httpQuery(ctx context.Context, e *Env, a queryArgs) (*value.Dict, error) {
	request, err := a.request(ctx)
	if err != nil {
		return nil, err
	}
	response, err := e.Files.HTTP(!a.VerifySSL).Do(request)
	if err != nil {
		return value.NewDict("error", errors.Unwrap(err).Error()), nil
	}
	defer response.Body.Close()
	raw, err := io.ReadAll(io.LimitReader(response.Body, fileserver.MaxTextSize+1))
	if err != nil || len(raw) > fileserver.MaxTextSize {
		return nil, cmp.Or(err, fmt.Errorf("the answer has more than %d bytes; fetch it with cp.get_url", fileserver.MaxTextSize))
	}
	result := value.NewDict("body", value.TextOrBytes(string(raw)))
	if response.StatusCode >= 400 && a.RaiseError {
		result.Update(value.NewDict("status", response.StatusCode, "error", fmt.Sprintf("HTTP %d: %s", response.StatusCode, http.StatusText(response.StatusCode))))
		return result, nil
	}
	if a.Status {
		result.Set("status", response.StatusCode)
	}
	if a.Text {
		result.Set("text", result.Get("body"))
	}
	if a.GetHeaders {
		headers := map[string]string{}
		for key, texts := range response.Header {
			headers[key] = strings.Join(texts, ",")
		}
		result.Set("headers", value.Of(headers))
	}
	kind := strings.Replace(a.DecodeType, "auto", response.Header.Get("Content-Type"), 1)
	for name, load := range map[string]func(string) (any, error){"json": pyjson.Loads, "yaml": yaml.Load} {
		if a.Decode && strings.Contains(kind, name) {
			data, err := load(string(raw))
			result.Set("dict", data)
			return result, err
		}
	}
	return result, nil
}
