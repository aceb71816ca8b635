package modules

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/pyrandom"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// computeFunctions work a value out for a template.
func computeFunctions() []*env.Func {
	return []*env.Func{
		function.Define("random.seed", "Return a number below range that is always the same for a minion, or for a text.", func(_ context.Context, e *Env, a struct {
			Range int `arg:"range" default:"10"`
			Seed  any `arg:"hash" doc:"By default the minion's id."`
		}) (int, error) {
			if a.Seed == nil {
				a.Seed = e.Grains().Get("id")
			}
			return draw(a.Range, a.Seed)
		}),
		function.Define("random.rand_int", "Return a number from start to end.", func(_ context.Context, _ *Env, a struct {
			Start int `arg:"start" default:"1"`
			End   int `arg:"end" default:"10"`
			Seed  any `arg:"seed"`
		}) (int, error) {
			n, err := draw(a.End-a.Start+1, a.Seed)
			return a.Start + n, err
		}),
		function.Define("random.hash", "Return the digest of a text.", func(_ context.Context, _ *Env, a struct {
			Text      string `arg:"value,required"`
			Algorithm string `arg:"algorithm" default:"sha512"`
		}) (string, error) {
			return digestOf(a.Text, a.Algorithm)
		}),
		function.Define("hashutil.base64_encodestring", "Encode a text as base64, in lines of 76 characters.", func(_ context.Context, _ *Env, a textArgs) (string, error) {
			var lines strings.Builder
			for part := range slices.Chunk([]byte(a.Text), 57) {
				lines.WriteString(base64.StdEncoding.EncodeToString(part) + "\n")
			}
			return lines.String(), nil
		}),
		function.Define("hashutil.digest_file", "Return the digest of a file.", func(ctx context.Context, e *Env, a struct {
			Path     string `arg:"infile,required"`
			Checksum string `arg:"checksum" default:"md5"`
		}) (any, error) {
			return e.Call(ctx, "file.get_hash", []any{a.Path, a.Checksum}, nil)
		}),
		function.Define("hashutil.hmac_signature", "Tell whether a base64 HMAC-SHA256 is that of a text.", func(_ context.Context, _ *Env, a struct {
			Text      string `arg:"string,required"`
			Secret    string `arg:"shared_secret,required"`
			Challenge string `arg:"challenge_hmac,required"`
		}) (bool, error) {
			mac := hmac.New(sha256.New, []byte(a.Secret))
			mac.Write([]byte(a.Text))
			return hmac.Equal([]byte(base64.StdEncoding.EncodeToString(mac.Sum(nil))), []byte(a.Challenge)), nil
		}),
		function.Define("network.reverse_ip", "Return the name of an address's PTR record.", reversePointer),
		function.Define("environ.item", "Return some environment variables.", func(_ context.Context, _ *Env, a struct {
			Keys    []string `arg:"keys,required"`
			Default any      `arg:"default" default:""`
		}) (*value.Dict, error) {
			found := value.NewDict()
			for _, key := range a.Keys {
				found.Set(key, a.Default)
				if text, set := os.LookupEnv(key); set {
					found.Set(key, text)
				}
			}
			return found, nil
		}),
		function.Define("environ.has_value", "Tell whether an environment variable is set, or has a value.", func(_ context.Context, _ *Env, a struct {
			Key   string               `arg:"key,required"`
			Value function.Opt[string] `arg:"value"`
		}) (bool, error) {
			text, set := os.LookupEnv(a.Key)
			return set && a.Value.Or(text) == text, nil
		}),
		function.Define("pillar.file_exists", "Tell whether pillar_roots holds a file. It is for pillar templates.", func(_ context.Context, e *Env, a struct {
			Path    string `arg:"path,required"`
			Saltenv string `arg:"saltenv"`
		}) (bool, error) {
			for name, roots := range e.Opts.Dict("pillar_roots").All() {
				dirs, _ := value.Items(roots)
				if (a.Saltenv == "" || a.Saltenv == name) && slices.ContainsFunc(dirs, func(dir any) bool { return fsedit.IsFile(filepath.Join(value.Str(dir), a.Path)) }) {
					return true, nil
				}
			}
			return false, nil
		}),
	}
}

func draw(n int, seed any) (int, error) {
	if n < 1 || int64(n) > pyrandom.MaxRange {
		return 0, function.Invalid("the range must hold from 1 to %d numbers", int64(pyrandom.MaxRange))
	}
	switch seed := seed.(type) {
	case nil:
		return rand.N(n), nil
	case int:
		return pyrandom.FromInt(uint64(max(seed, -seed))).Below(n), nil
	case string:
		return pyrandom.FromText(seed).Below(n), nil
	}
	return 0, function.Invalid("a seed must be a text or a whole number")
}

func reversePointer(_ context.Context, _ *Env, a struct {
	IP string `arg:"ip_addr,required"`
}) (string, error) {
	address, err := netip.ParseAddr(a.IP)
	if err != nil {
		return "", function.Invalid("'%s' is not an IP address", a.IP)
	}
	labels, zone := strings.Split(hex.EncodeToString(address.AsSlice()), ""), "ip6.arpa"
	if address.Is4() {
		labels, zone = nil, "in-addr.arpa"
		for _, part := range address.As4() {
			labels = append(labels, strconv.Itoa(int(part)))
		}
	}
	slices.Reverse(labels)
	return strings.Join(append(labels, zone), "."), nil
}
