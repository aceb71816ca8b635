package certs

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// attribute is one part of a distinguished name.
type attribute struct {
	name, oid string
	tag       int      // of its text
	aliases   []string // from Salt's older module
}

// attributes are those that a state takes as arguments, in the order in which Salt writes them.
var attributes = []attribute{
	{"C", "2.5.4.6", asn1.TagPrintableString, nil},
	{"ST", "2.5.4.8", asn1.TagUTF8String, []string{"stateOrProvinceName"}},
	{"L", "2.5.4.7", asn1.TagUTF8String, []string{"localityName"}},
	{"STREET", "2.5.4.9", asn1.TagUTF8String, nil},
	{"O", "2.5.4.10", asn1.TagUTF8String, []string{"organizationName"}},
	{"OU", "2.5.4.11", asn1.TagUTF8String, []string{"organizationUnitName"}},
	{"CN", "2.5.4.3", asn1.TagUTF8String, []string{"commonName"}},
	{"MAIL", "1.2.840.113549.1.9.1", asn1.TagIA5String, []string{"Email", "emailAddress"}},
	{"SN", "2.5.4.4", asn1.TagUTF8String, []string{"surname"}},
	{"GN", "2.5.4.42", asn1.TagUTF8String, []string{"givenName"}},
	{"UID", "0.9.2342.19200300.100.1.1", asn1.TagUTF8String, nil},
	{"SERIALNUMBER", "2.5.4.5", asn1.TagPrintableString, []string{"serialNumber"}},
	{"DC", "0.9.2342.19200300.100.1.25", asn1.TagIA5String, nil},
}

// attributeCalled finds an attribute by its name or its number.
func attributeCalled(word string) attribute {
	for _, a := range attributes {
		if a.name == word || a.oid == word {
			return a
		}
	}
	return attribute{word, word, asn1.TagUTF8String, nil}
}

func parseOID(text string) (oid asn1.ObjectIdentifier, _ error) {
	if _, err := x509.ParseOID(text); err != nil {
		return nil, function.Invalid("Invalid oid: %s", text)
	}
	for part := range strings.SplitSeq(text, ".") {
		n, err := strconv.Atoi(part)
		if err != nil {
			return nil, function.Invalid("Invalid oid: %s", text)
		}
		oid = append(oid, n)
	}
	return oid, nil
}

func (a attribute) with(text string) (pkix.AttributeTypeAndValue, error) {
	oid, err := parseOID(a.oid)
	if a.name == "C" && len(text) != 2 {
		err = function.Invalid("C must be a country's code of two letters, not '%s'; put quotes around NO", text)
	}
	return pkix.AttributeTypeAndValue{Type: oid, Value: asn1.RawValue{Tag: a.tag, Bytes: []byte(text)}}, err
}

var (
	namePart   = lazyregexp.New(`(?s)^\s*([\w.]+)=((?:[^\\,+]|\\.)*)([,+]|$)`)
	nameEscape = lazyregexp.New(`(?s)\\([0-9a-fA-F]{2}|.)`)
)

// parseRFC4514 reads a name such as CN=a,O=b, whose last part comes first in a certificate.
func parseRFC4514(text string) (name pkix.RDNSequence, _ error) {
	for rest, joined := text, false; rest != ""; {
		parts := namePart().FindStringSubmatch(rest)
		if parts == nil {
			return nil, function.Invalid("Failed parsing rfc4514 dirName string: %s", text)
		}
		pair, err := attributeCalled(parts[1]).with(nameEscape().ReplaceAllStringFunc(parts[2], func(escaped string) string {
			if raw, err := hex.DecodeString(escaped[1:]); err == nil {
				return string(raw)
			}
			return escaped[1:]
		}))
		if err != nil {
			return nil, err
		}
		if !joined {
			name = append(name, nil)
		}
		name[len(name)-1] = append(name[len(name)-1], pair)
		rest, joined = rest[len(parts[0]):], parts[3] == "+"
	}
	slices.Reverse(name)
	return name, nil
}

// encodeName returns the DER of a name that is given as a text of RFC 4514, a list of its parts, or a dict.
func encodeName(v any) ([]byte, error) {
	var name pkix.RDNSequence
	if dict, isDict := v.(*value.Dict); isDict {
		for _, a := range attributes {
			if text := dict.Get(a.name); text != nil {
				pair, err := a.with(value.Str(text))
				if err != nil {
					return nil, err
				}
				name = append(name, pkix.RelativeDistinguishedNameSET{pair})
			}
		}
		return asn1.Marshal(name)
	}
	var texts []string
	if err := function.Convert(v, &texts); err != nil {
		return nil, function.Invalid("Need string, list or dict to parse distinguished names")
	}
	for _, text := range texts {
		parts, err := parseRFC4514(text)
		if err != nil {
			return nil, err
		}
		name = append(name, parts...)
	}
	return asn1.Marshal(name)
}

// nameText returns a name as RFC 4514 writes it.
// Two names are the same if these texts are, whatever their types of string.
func nameText(raw []byte) string {
	var name pkix.RDNSequence
	_, _ = asn1.Unmarshal(raw, &name) // it was made here, or parsed before
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "+", `\+`, ",", `\,`, ";", `\;`, "<", `\<`, ">", `\>`).Replace
	var parts []string
	for _, set := range slices.Backward(name) {
		var pairs []string
		for _, pair := range set {
			label := attributeCalled(pair.Type.String()).name
			if slices.Contains([]string{"MAIL", "SN", "GN", "SERIALNUMBER"}, label) { // the RFC has no name for these
				label = pair.Type.String()
			}
			pairs = append(pairs, label+"="+escape(fmt.Sprint(pair.Value)))
		}
		parts = append(parts, strings.Join(pairs, "+"))
	}
	return strings.Join(parts, ",")
}
