// Package certs makes and reads private keys, X.509 certificates and signing requests out of
// the arguments of Salt's x509_v2 module. It also declares the x509 execution functions.
//
// No error repeats the text of its input, which may be a private key.
package certs

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"regexp"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/internal/sys/textfile"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// MaxFile bounds a file of keys or certificates.
const MaxFile = 16 << 20

// Encoding is pem or der.
type Encoding string

// The encodings.
const (
	PEM Encoding = "pem"
	DER Encoding = "der"
)

// UnmarshalValue implements function.Unmarshaler.
func (e *Encoding) UnmarshalValue(v any) error {
	if v != "pem" && v != "der" {
		return fmt.Errorf("must be pem or der; Natron does not write %s", value.Str(v))
	}
	*e = Encoding(v.(string))
	return nil
}

// encode returns some blocks as the content of a file. Salt puts a blank line between them.
func (e Encoding) encode(kind string, blocks ...[]byte) (string, error) {
	if e == DER && len(blocks) > 1 {
		return "", function.Invalid("Cannot encode a certificate chain in DER")
	} else if e == DER {
		return string(blocks[0]), nil
	}
	var texts []string
	for _, block := range blocks {
		texts = append(texts, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: block})))
	}
	return strings.Join(texts, "\n"), nil
}

// isInline reports whether a source is PEM text, or DER, which is a sequence and always holds control characters.
func isInline(source string) bool {
	return strings.Contains(source, "-----BEGIN") ||
		strings.HasPrefix(source, "\x30") && strings.Contains(source, "\x06")
}

// content returns what a source holds: the path of a file, PEM text, base64, hexadecimal or DER itself.
func content(source string) (string, error) {
	if isInline(source) {
		return source, nil
	} else if fsedit.IsFile(source) {
		return textfile.ReadUpTo(source, MaxFile)
	}
	raw, err := hex.DecodeString(source)
	if err != nil {
		raw, err = base64.StdEncoding.DecodeString(strings.TrimPrefix(source, "b64:"))
	}
	if err == nil && len(raw) > 0 && (raw[0] == 0x30 || raw[0] == '-') {
		return string(raw), nil
	} else if strings.HasPrefix(source, "/") && len(source) < 256 && !strings.Contains(source, "\n") {
		return "", function.Invalid("Could not load provided source: there is no file %s", source)
	}
	return "", function.Invalid("Could not load provided source. You need to pass an existing file, " +
		"(PEM|hex|base64)-encoded string or raw bytes.")
}

var pemEntry = lazyregexp.New(
	`-----BEGIN ([0-9A-Z ]+)-----\s*` +
		`(?:Proc-Type: 4,ENCRYPTED\s*DEK-Info: ([\w-]+,(?:[0-9A-F]{32}|[0-9A-F]{16})))?([^-]*)-----END [0-9A-Z ]+-----`)

// pemBlocks reads the entries of a text, also where YAML or the mine has indented them or joined their lines.
func pemBlocks(text string) (blocks []*pem.Block) {
	for _, match := range pemEntry().FindAllStringSubmatch(strings.ReplaceAll(text, `\n`, "\n"), -1) {
		raw, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(match[3]), ""))
		block := &pem.Block{Type: match[1], Bytes: raw}
		if match[2] != "" {
			block.Headers = map[string]string{"Proc-Type": "4,ENCRYPTED", "DEK-Info": match[2]}
		}
		if err == nil && len(raw) > 0 {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

// load returns the entries of a source whose type ends in kind. DER counts as one entry without a type.
func load(source, kind string) (blocks []*pem.Block, _ Encoding, _ error) {
	text, err := content(source)
	if err != nil {
		return nil, "", err
	} else if !strings.Contains(text, "-----BEGIN") {
		return []*pem.Block{{Bytes: []byte(text)}}, DER, nil
	}
	for _, block := range pemBlocks(text) {
		if strings.HasSuffix(block.Type, kind) {
			blocks = append(blocks, block)
		}
	}
	if blocks == nil {
		return nil, PEM, &UnreadableError{strings.ToLower(kind), nil}
	}
	return blocks, PEM, nil
}

// UnreadableError says that a source does not hold what it should.
type UnreadableError struct {
	What  string
	Cause error
}

func (e *UnreadableError) Error() string {
	if e.Cause == nil {
		return "Could not load the " + e.What + ": there is none in PEM or DER form"
	}
	return fmt.Sprintf("Could not load the %s: %v", e.What, e.Cause)
}

// Entry returns the first PEM entry of a source in its usual layout. The type is a pattern, or empty for any.
func Entry(source, pattern string) (string, error) {
	wanted, err := regexp.Compile("^(?:" + cmp.Or(pattern, ".*") + ")$")
	if err != nil {
		return "", function.Invalid("pem_type: %v", err)
	}
	text, err := content(source)
	for _, block := range pemBlocks(text) {
		if wanted.MatchString(block.Type) {
			return string(pem.EncodeToMemory(block)), nil
		}
	}
	if pattern != "" {
		return "", cmp.Or(err, function.Invalid("PEM does not contain a single entry of type %s", pattern))
	}
	return "", cmp.Or(err, function.Invalid("PEM text not valid"))
}
