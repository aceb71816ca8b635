package modules

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"os"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

type textArgs struct {
	Text string `arg:"instr,required"`
}

type hmacArgs struct {
	Text   string `arg:"string,required"`
	Secret string `arg:"shared_secret,required"`
}

type signatureArgs struct {
	hmacArgs
	Challenge string `arg:"challenge_hmac,required"`
}

// pure adapts a function that needs nothing but its arguments.
func pure[A, R any](run func(A) (R, error)) func(context.Context, *Env, A) (R, error) {
	return func(_ context.Context, _ *Env, a A) (R, error) { return run(a) }
}

func hashutilFunctions() []*env.Func {
	functions := []*env.Func{
		function.Define("hashutil.base64_b64encode", "Encode a text as base64.", pure(func(a textArgs) (string, error) {
			return base64.StdEncoding.EncodeToString([]byte(a.Text)), nil
		})),
		function.Define("hashutil.base64_b64decode", "Decode base64.", pure(func(a textArgs) (any, error) {
			raw, err := decodeBase64(a.Text)
			return value.TextOrBytes(string(raw)), err
		})).Alias("hashutil.base64_decodestring"),
		function.Define("hashutil.base64_encodestring", "Encode a text as base64, in lines of 76 characters.",
			pure(func(a textArgs) (string, error) { return base64Lines(a.Text), nil })),
		function.Define("hashutil.base64_encodefile", "Encode a file as base64, in lines of 76 characters.",
			pure(encodeFile)),
		function.Define("hashutil.base64_decodefile", "Decode base64 into a file.", pure(decodeFile)),
		function.Define("hashutil.digest", "Return the digest of a text.", pure(func(a struct {
			textArgs
			Checksum string `arg:"checksum" default:"md5"`
		}) (string, error) {
			return digestOf(a.Text, a.Checksum)
		})),
		function.Define("hashutil.digest_file", "Return the digest of a file.", digestFile),
		function.Define("hashutil.hmac_compute", "Return the HMAC-SHA256 of a text.",
			pure(func(a hmacArgs) (string, error) {
				return hex.EncodeToString(a.sum(sha256.New)), nil
			})),
		function.Define("hashutil.hmac_signature", "Tell whether a base64 HMAC-SHA256 is that of a text.",
			pure(func(a signatureArgs) (bool, error) {
				return hmac.Equal([]byte(base64.StdEncoding.EncodeToString(a.sum(sha256.New))), []byte(a.Challenge)), nil
			})),
		function.Define("hashutil.github_signature", "Tell whether a signature such as sha256=HEX is that of a text.",
			pure(githubSignature)),
	}
	for _, kind := range []string{"md5", "sha256", "sha512"} {
		functions = append(functions,
			function.Define("hashutil."+kind+"_digest", "Return the "+kind+" digest of a text.",
				pure(func(a textArgs) (string, error) { return digestOf(a.Text, kind) })))
	}
	return functions
}

func base64Lines(text string) string {
	var lines strings.Builder
	for part := range slices.Chunk([]byte(text), 57) {
		lines.WriteString(base64.StdEncoding.EncodeToString(part) + "\n")
	}
	return lines.String()
}

// decodeBase64 skips white space, which YAML puts in when it folds a long line.
func decodeBase64(text string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
}

func encodeFile(a struct {
	Path string `arg:"fname,required"`
}) (string, error) {
	text, err := fsedit.ReadText(a.Path)
	return base64Lines(text), err
}

func decodeFile(a struct {
	textArgs
	Path string `arg:"outfile,required"`
}) (bool, error) {
	raw, err := decodeBase64(a.Text)
	if err != nil {
		return false, err
	}
	return true, os.WriteFile(a.Path, raw, 0o666)
}

func digestFile(ctx context.Context, e *Env, a struct {
	Path     string `arg:"infile,required"`
	Checksum string `arg:"checksum" default:"md5"`
}) (any, error) {
	if !fsedit.IsFile(a.Path) {
		return nil, fmt.Errorf("File path '%s' not found.", a.Path)
	}
	return e.Call(ctx, "file.get_hash", []any{a.Path, a.Checksum}, nil)
}

func (a hmacArgs) sum(newHash func() hash.Hash) []byte {
	mac := hmac.New(newHash, []byte(a.Secret))
	mac.Write([]byte(a.Text))
	return mac.Sum(nil)
}

func githubSignature(a signatureArgs) (bool, error) {
	kind, claimed, _ := strings.Cut(a.Challenge, "=")
	if _, err := fileserver.NewHash(kind); err != nil {
		return false, function.Invalid("challenge_hmac must begin with the name of a hash, as in sha256=")
	}
	sum := a.sum(func() hash.Hash {
		digest, _ := fileserver.NewHash(kind)
		return digest
	})
	return hmac.Equal([]byte(hex.EncodeToString(sum)), []byte(claimed)), nil
}
