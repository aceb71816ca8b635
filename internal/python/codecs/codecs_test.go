package codecs

import "testing"

func TestBothWays(t *testing.T) {
	for _, c := range [][3]string{
		{"latin_1", "é\u0080", "\xe9\x80"}, {"cp1252", "€", "\x80"}, {"ISO8859-15", "€", "\xa4"}, {"shift_jis", "あ", "\x82\xa0"},
		{"utf-16", "a", "\xff\xfea\x00"}, {"utf-16-be", "a", "\x00a"}, {"utf-32", "a", "\xff\xfe\x00\x00a\x00\x00\x00"},
		{"utf-8-sig", "a", "\xef\xbb\xbfa"}, {"utf8", "\ufffd", "\ufffd"}, {"cp437", "é", "\x82"},
	} {
		if got, err := Encode(c[1], c[0], ""); got != c[2] || err != nil {
			t.Errorf("to %s: got %q, %v", c[0], got, err)
		}
		if got, err := Decode(c[2], c[0]); got != c[1] || err != nil {
			t.Errorf("from %s: got %q, %v", c[0], got, err)
		}
	}
}

func TestWhatDoesNotFit(t *testing.T) {
	for onError, want := range map[string]string{"strict": "", "ignore": "ab", "replace": "a?b"} {
		if got, err := Encode("aéb", "ascii", onError); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q, %v", onError, got, err)
		}
	}
	for name, data := range map[string]string{"utf-8": "\xe9", "ascii": "\xe9", "utf-16": "\xff\xfea", "klingon": "a"} {
		if text, err := Decode(data, name); err == nil {
			t.Errorf("%s: %q passes as %q", name, data, text)
		}
	}
}
