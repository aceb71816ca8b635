package modules

import (
	"context"
	cryptorand "crypto/rand"
	"encoding/base64"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/pyrandom"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/users"
)

// maxRandomText bounds the length of random.get_str.
const maxRandomText = 1 << 20

func randomFunctions() []*env.Func {
	return []*env.Func{
		function.Define("random.seed",
			"Return a number below range that is always the same for a minion, or for a text.",
			randomSeed),
		function.Define("random.rand_int", "Return a number from start to end.", pure(randomInt)),
		function.Define("random.get_str", "Return a random text that is fit for a password.", pure(randomText)),
		function.Define("random.shadow_hash", "Return a password's hash for /etc/shadow.", shadowHash),
		function.Define("random.hash", "Return the digest of a text.", pure(func(a struct {
			Text      string `arg:"value,required"`
			Algorithm string `arg:"algorithm" default:"sha512"`
		}) (string, error) {
			return digestOf(a.Text, a.Algorithm)
		})),
		function.Define("random.str_encode", "Encode a text as base64.", pure(func(a struct {
			Text    string `arg:"value,required"`
			Encoder string `arg:"encoder" default:"base64" doc:"Only base64, as in Salt on Python 3."`
		}) (string, error) {
			if a.Encoder != "base64" {
				return "", function.Invalid("You must specify a valid encoder")
			}
			return base64.StdEncoding.EncodeToString([]byte(a.Text)), nil
		})),
		function.Define("random.sample", "Return some items of a list.", pure(func(a struct {
			Items []any `arg:"value,required"`
			Size  int   `arg:"size,required"`
			Seed  any   `arg:"seed"`
		}) ([]any, error) {
			return sample(a.Items, a.Size, a.Seed)
		})),
		function.Define("random.shuffle", "Return a list in random order.", pure(func(a struct {
			Items []any `arg:"value,required"`
			Seed  any   `arg:"seed"`
		}) ([]any, error) {
			return sample(a.Items, len(a.Items), a.Seed)
		})),
	}
}

func randomSeed(_ context.Context, e *Env, a struct {
	Range int `arg:"range" default:"10"`
	Seed  any `arg:"hash" doc:"By default the minion's id."`
}) (int, error) {
	if a.Seed == nil {
		a.Seed = e.Grains().Get("id")
	}
	return draw(a.Range, a.Seed)
}

func randomInt(a struct {
	Start int `arg:"start" default:"1"`
	End   int `arg:"end" default:"10"`
	Seed  any `arg:"seed"`
}) (int, error) {
	n, err := draw(a.End-a.Start+1, a.Seed)
	return a.Start + n, err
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

func sample(items []any, size int, seed any) ([]any, error) {
	if size < 0 || size > len(items) {
		return nil, function.Invalid("Sample larger than population or is negative")
	}
	if _, isInt := seed.(int); !isInt && seed != nil {
		seed = value.Str(seed)
	}
	return pyrandom.Sample(items, size, seed), nil
}

func randomText(a struct {
	Length      int    `arg:"length" default:"20"`
	Chars       string `arg:"chars" doc:"The characters to draw from, in place of the classes."`
	Lowercase   bool   `arg:"lowercase" default:"true"`
	Uppercase   bool   `arg:"uppercase" default:"true"`
	Digits      bool   `arg:"digits" default:"true"`
	Punctuation bool   `arg:"punctuation" default:"true"`
	Whitespace  bool   `arg:"whitespace"`
	Printable   bool   `arg:"printable" doc:"Draw from every class."`
}) (string, error) {
	var alphabet []rune
	for class, wanted := range map[string]bool{
		"abcdefghijklmnopqrstuvwxyz":         a.Lowercase,
		"ABCDEFGHIJKLMNOPQRSTUVWXYZ":         a.Uppercase,
		"0123456789":                         a.Digits,
		"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~": a.Punctuation,
		" \t\n\r\v\f":                        a.Whitespace,
	} {
		if wanted || a.Printable {
			alphabet = append(alphabet, []rune(class)...)
		}
	}
	if a.Chars != "" && !a.Printable {
		alphabet = slices.Compact(slices.Sorted(slices.Values([]rune(a.Chars))))
	}
	if len(alphabet) == 0 {
		return "", function.Invalid("every class of characters is turned off; turn one on, or give chars")
	} else if a.Length < 0 || a.Length > maxRandomText {
		return "", function.Invalid("length must be between 0 and %d", maxRandomText)
	}
	var text strings.Builder
	size := big.NewInt(int64(len(alphabet)))
	for range a.Length {
		i, _ := cryptorand.Int(cryptorand.Reader, size) // that reader never fails
		text.WriteRune(alphabet[i.Int64()])
	}
	return text.String(), nil
}

func shadowHash(ctx context.Context, e *Env, a struct {
	Salt      string               `arg:"crypt_salt"`
	Password  function.Opt[string] `arg:"password" doc:"By default a random one."`
	Algorithm string               `arg:"algorithm" default:"sha512" doc:"sha512, sha256 or md5."`
}) (string, error) {
	scheme, known := map[string]string{"sha512": "6", "sha256": "5", "md5": "1"}[a.Algorithm]
	if !known {
		return "", function.Invalid("Cannot hash using '%s' hash algorithm; use sha512, sha256 or md5", a.Algorithm)
	}
	return users.Hash(ctx, e, a.Password.Or(cryptorand.Text()), scheme, a.Salt)
}
