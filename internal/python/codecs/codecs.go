// Package codecs converts between text and bytes in the encodings that Python knows, under Python's names.
package codecs

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func lookup(name string) (encoding.Encoding, error) {
	dashed := strings.ReplaceAll(strings.ToLower(name), "_", "-")
	switch strings.ReplaceAll(dashed, "-", "") {
	case "utf8":
		return unicode.UTF8, nil
	case "utf8sig":
		return unicode.UTF8BOM, nil
	case "utf16":
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), nil
	case "utf16le":
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), nil
	case "utf16be":
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), nil
	case "utf32":
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), nil
	case "utf32le":
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM), nil
	case "utf32be":
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), nil
	case "ascii":
		dashed = "us-ascii"
	case "latin1", "iso88591":
		dashed = "latin1"
	case "shiftjis":
		dashed = "shift_jis"
	}
	if found, _ := ianaindex.IANA.Encoding(dashed); found != nil {
		return found, nil
	}
	if found, _ := htmlindex.Get(dashed); found != nil { // for names such as cp1252
		return found, nil
	}
	return nil, fmt.Errorf("unknown encoding: %s; use a name such as utf-16, latin-1 or cp1252", name)
}

// Encode is str.encode. onError is strict, ignore or replace. An empty name leaves the text as it is.
func Encode(text, name, onError string) (string, error) {
	if name == "" {
		return text, nil
	}
	codec, err := lookup(name)
	if err != nil {
		return "", err
	}
	encoder := codec.NewEncoder()
	if encoded, err := encoder.String(text); err == nil {
		return encoded, nil
	}
	var encodable strings.Builder
	for _, r := range text {
		switch _, err := encoder.String(string(r)); {
		case err == nil:
			encodable.WriteRune(r)
		case onError == "replace":
			encodable.WriteByte('?')
		case onError != "ignore":
			return "", fmt.Errorf("the content holds %U, which %s cannot encode; see encoding_errors", r, name)
		}
	}
	return encoder.String(encodable.String())
}

// Decode is bytes.decode. Bytes that are not of the encoding are an error, since writing the text back would lose them.
func Decode(data, name string) (string, error) {
	codec, err := lookup(name)
	if err != nil {
		return "", err
	}
	text, err := codec.NewDecoder().String(data)
	if err == nil && !strings.ContainsRune(text, utf8.RuneError) {
		return text, nil
	}
	// The decoder puts U+FFFD for bad bytes, but the text may really hold one.
	if again, err := codec.NewEncoder().String(text); err != nil || again != data {
		return "", fmt.Errorf("the content is not valid %s; name its encoding", name)
	}
	return text, nil
}
