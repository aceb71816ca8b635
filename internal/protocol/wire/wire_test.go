package wire

import (
	"bytes"
	"crypto"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

// recording holds what Salt 3008.2 made, with a key pair that serves no other purpose.
type recording struct {
	Values                             []struct{ Repr, Msgpack, Modern string }
	Private, Public, Fingerprint, Key  string
	Sealed, X931, Signature, Encrypted string
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func unhex(s string) []byte { return must(hex.DecodeString(s)) }

func recorded() (r recording) {
	must(0, json.Unmarshal(must(os.ReadFile("testdata/salt.json")), &r))
	return r
}

func TestMsgpackEqualsSalts(t *testing.T) {
	for _, c := range recorded().Values {
		for _, form := range []string{c.Msgpack, c.Modern} {
			v := must(Unmarshal(unhex(form)))
			if got := value.Repr(v); got != c.Repr {
				t.Errorf("read %s, want %s", got, c.Repr)
			}
			if !bytes.Equal(Marshal(v), unhex(c.Msgpack)) || !bytes.Equal(MarshalModern(v), unhex(c.Modern)) {
				t.Errorf("%s is written as %x and %x", c.Repr, Marshal(v), MarshalModern(v))
			}
		}
	}
}

func TestStringsAreWrittenAsAnyListIs(t *testing.T) {
	var texts []string
	for size := range 20 {
		for _, marshal := range []func(any) Raw{Marshal, MarshalModern} {
			if got, want := marshal(texts), marshal(value.Of(texts)); !bytes.Equal(got, want) {
				t.Fatalf("%d strings begin with %.8x, not %.8x", len(texts), got, want)
			}
		}
		texts = append(texts, strings.Repeat("x", 1<<size-1))
	}
}

func TestCryptographyEqualsSalts(t *testing.T) {
	r := recorded()
	pair := must(ParsePrivateKey([]byte(r.Private), ""))
	if pair.Public.PEM != CleanPEM(r.Public) || Fingerprint(r.Public, crypto.SHA256) != r.Fingerprint {
		t.Error("the public key or its fingerprint differs")
	}
	text := []byte(TokenText)
	if !bytes.Equal(must(pair.SignX931(text)), unhex(r.X931)) || !pair.Public.VerifyX931(text, unhex(r.X931)) ||
		pair.Public.VerifyX931([]byte("sale"), unhex(r.X931)) {
		t.Error("X9.31 differs")
	}
	if !bytes.Equal(must(pair.Sign("", text)), unhex(r.Signature)) || !bytes.Equal(must(pair.Decrypt("", unhex(r.Encrypted))), text) {
		t.Error("RSA differs")
	}
	key, nonce := must(ParseKey([]byte(r.Key))), strings.Repeat("0", 32)
	for _, sealed := range [][]byte{unhex(r.Sealed), key.SealRaw(nonce, Marshal(value.NewDict("a", 1))).Bytes()} {
		if _, err := NewKey().Open(nonce, sealed); !errors.Is(err, ErrWrongKey) {
			t.Errorf("under another key: %v", err)
		}
		if _, err := key.Open(NewNonce(), bytes.Clone(sealed)); err == nil {
			t.Error("another request's reply was accepted")
		}
		if got := value.Repr(must(key.Open(nonce, sealed)).Value()); got != "{'a': 1}" {
			t.Errorf("opened %s", got)
		}
	}
	if _, err := ParsePrivateKey(must(pair.PEM("secret")), "secret"); err != nil {
		t.Error(err)
	}
}

func TestASealedMessageOfAnyLengthOpens(t *testing.T) {
	key := NewKey()
	for n := range 600 {
		body := bytes.Repeat([]byte{byte(n)}, n)
		if got, err := key.Open("", key.Seal("", body)); err != nil || !bytes.Equal(got, body) {
			t.Fatalf("%d bytes: got %d, %v", n, len(got), err)
		}
	}
}

var hostile = [][]byte{
	unhex("ddffffffff"), unhex("df01000000"), unhex("c640000000"), unhex("c1"), unhex("0101"), unhex("81900" + "1"),
	append(bytes.Repeat([]byte{0x91}, 2000), 1),
}

func TestHostileMsgpackIsRefused(t *testing.T) {
	for _, b := range append(hostile, append(unhex("dd00900000"), make([]byte, 0x900000)...)) {
		if _, err := Unmarshal(b); err == nil {
			t.Errorf("%.8x was accepted", b)
		}
		if _, err := Split(append(unhex("81a161"), b...)); err == nil {
			t.Errorf("%.8x was accepted in a map", b)
		}
	}
}

func FuzzMsgpack(f *testing.F) {
	for _, b := range hostile {
		f.Add(b)
	}
	f.Add([]byte(Marshal(value.NewDict("a", value.NewList(1, "b", 2.5)))))
	f.Fuzz(func(t *testing.T, b []byte) {
		v, err := Unmarshal(b)
		if _, splitErr := Split(b); splitErr == nil && err != nil {
			t.Fatalf("Split accepts what Unmarshal refuses: %v", err)
		}
		if again, _ := Unmarshal(Marshal(v)); err == nil && value.Repr(again) != value.Repr(v) && len(b) < value.MaxDepth {
			t.Fatalf("%s became %s", value.Repr(v), value.Repr(again))
		}
	})
}

func FuzzJSON(f *testing.F) {
	for _, c := range recorded().Values {
		f.Add(unhex(c.Msgpack))
	}
	f.Add([]byte(Marshal(value.NewDict("a\x01\"\n", value.NewList(1e300, -2.0, value.NewDict())))))
	f.Fuzz(func(t *testing.T, b []byte) {
		_, _ = FromJSON(b)
		v, err := Unmarshal(b)
		if err != nil {
			return
		}
		text, exact := AppendJSON(nil, b)
		back, err := FromJSON(text)
		if err != nil || !json.Valid(text) || exact && value.Repr(back.Value()) != value.Repr(v) {
			t.Fatalf("%s became %s, then %s (%v)", value.Repr(v), text, value.Repr(back.Value()), err)
		}
	})
}
