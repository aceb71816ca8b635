package certs

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// term is one part of an extension's setting, such as DNS:example.org.
type term struct {
	key string
	v   any // nil for a bare word
}

func (t term) text() string { return value.Str(t.v) }

// terms reads a setting in any of Salt's forms: a text as OpenSSL takes it, a list or a dict.
func terms(setting any) (all []term, critical bool) {
	items, isList := value.Items(setting)
	if text, isText := setting.(string); isText {
		items, _ = value.Items(value.StringList(strings.Split(text, ",")))
	} else if !isList {
		items = []any{setting}
	}
	for _, item := range items {
		if dict, isDict := item.(*value.Dict); isDict {
			for key, v := range dict.All() {
				all = append(all, term{value.Str(key), v})
			}
		} else if text := strings.TrimSpace(value.Str(item)); strings.ContainsAny(text, ":;") {
			at := strings.IndexAny(text, ":;")
			all = append(all, term{strings.TrimSpace(text[:at]), strings.TrimSpace(text[at+1:])})
		} else if word, marked := strings.CutPrefix(text, "critical "); marked {
			// The older module's form, without a comma.
			all = append(all, term{"critical", nil}, term{strings.TrimSpace(word), nil})
		} else if text != "" {
			all = append(all, term{text, nil})
		}
	}
	for i, t := range all {
		if key, marked := strings.CutPrefix(t.key, "critical "); marked {
			all[i].key, critical = strings.TrimSpace(key), true
		}
		critical = critical || t.key == "critical" && t.v != false
	}
	return slices.DeleteFunc(all, func(t term) bool { return t.key == "critical" }), critical
}

// encoder writes the DER of extensions, and keeps the first error.
type encoder struct {
	subjectKey, issuerKey crypto.PublicKey
	issuer                *x509.Certificate // nil if the certificate signs itself
	err                   error
}

func (e *encoder) fail(format string, args ...any) []byte {
	e.err = cmp.Or(e.err, fmt.Errorf(format, args...))
	return nil
}

func (e *encoder) der(v any) []byte {
	raw, err := asn1.Marshal(v)
	e.err = cmp.Or(e.err, err)
	return raw
}

func (e *encoder) sequence(parts ...[]byte) []byte {
	return e.der(asn1.RawValue{Tag: asn1.TagSequence, IsCompound: true, Bytes: bytes.Join(parts, nil)})
}

// tagged writes [tag] around plain bytes, and nested writes it around other values.
func (e *encoder) tagged(tag int, raw []byte) []byte {
	return e.der(asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: tag, Bytes: raw})
}

func (e *encoder) nested(tag int, parts ...[]byte) []byte {
	return e.der(asn1.RawValue{
		Class: asn1.ClassContextSpecific, Tag: tag, IsCompound: true, Bytes: bytes.Join(parts, nil),
	})
}

// retagged writes a plain value under [tag] in place of its own.
func (e *encoder) retagged(tag int, raw []byte) []byte {
	var v asn1.RawValue
	_, _ = asn1.Unmarshal(raw, &v) // if it could not be written, there is an error already
	return e.tagged(tag, v.Bytes)
}

func (e *encoder) oid(text string, names map[string]string) []byte {
	oid, err := parseOID(cmp.Or(names[text], text))
	if err != nil {
		return e.fail("%w", err)
	}
	return e.der(oid)
}

func (e *encoder) number(text string) []byte {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return e.fail("'%s' is not a number", text)
	}
	return e.der(int(n))
}

func (e *encoder) each(all []term, encode func(term) []byte) (parts [][]byte) {
	for _, t := range all {
		parts = append(parts, encode(t))
	}
	return parts
}

// The tags of the kinds of GeneralName.
const (
	nameEmail     = 1
	nameDNS       = 2
	nameDirectory = 4
	nameURI       = 6
	nameIP        = 7
	nameOID       = 8
)

func (e *encoder) generalName(t term) []byte {
	text := t.text()
	switch kind := strings.ToLower(t.key); kind {
	case "dns", "email", "uri":
		if t.v == nil || text == "" || strings.ContainsFunc(text, func(r rune) bool {
			return r > unicode.MaxASCII || r <= ' '
		}) {
			return e.fail("%s:%s must be ASCII without spaces; write an international name in its xn-- form", t.key,
				text)
		}
		return e.tagged(map[string]int{"dns": nameDNS, "email": nameEmail, "uri": nameURI}[kind], []byte(text))
	case "ip", "ip address":
		if address, err := netip.ParseAddr(text); err == nil {
			return e.tagged(nameIP, address.AsSlice())
		} else if network, err := netip.ParsePrefix(text); err == nil {
			return e.tagged(nameIP,
				append(network.Masked().Addr().AsSlice(), net.CIDRMask(network.Bits(), network.Addr().BitLen())...))
		}
		return e.fail("Provided value %s does not seem to be an IP address or network range.", text)
	case "rid":
		return e.retagged(nameOID, e.oid(text, nil))
	case "dirname":
		name, err := encodeName(t.v)
		e.err = cmp.Or(e.err, err)
		return e.nested(nameDirectory, name)
	}
	return e.fail("GeneralName type %s is invalid", t.key)
}

// namesIn writes the names within a term, as in "permitted;DNS:a" or "permitted: [DNS:a, DNS:b]".
func (e *encoder) namesIn(t term) [][]byte {
	inner, _ := terms(t.v)
	return e.each(inner, e.generalName)
}

func (e *encoder) alternativeNames(all []term) []byte {
	return e.sequence(e.each(all, e.generalName)...)
}

func (e *encoder) basicConstraints(all []term) []byte {
	var isCA, length []byte
	for _, t := range all {
		switch key, text := strings.ToLower(t.key), strings.ToLower(t.text()); {
		case key == "ca" && text == "true":
			isCA = e.der(true)
		case key == "pathlen" && t.v != nil:
			length = e.number(text)
		case key != "pathlen" && (key != "ca" || text != "false"):
			return e.fail("it takes CA:true or CA:false, and pathlen")
		}
	}
	if isCA == nil && length != nil {
		return e.fail("path_length must be None when ca is False")
	}
	return e.sequence(isCA, length)
}

// keyUsages are in the order of their bits.
var keyUsages = strings.Fields(`digitalSignature nonRepudiation keyEncipherment dataEncipherment keyAgreement keyCertSign
	cRLSign encipherOnly decipherOnly`)

func (e *encoder) keyUsage(all []term) []byte {
	bits := asn1.BitString{Bytes: make([]byte, 2)}
	for _, t := range all {
		for word := range strings.FieldsSeq(t.key) {
			bit := slices.Index(keyUsages, word)
			if bit < 0 {
				return e.fail("%s is none of %s", word, strings.Join(keyUsages, ", "))
			}
			bits.Bytes[bit/8] |= 0x80 >> (bit % 8)
			bits.BitLength = max(bits.BitLength, bit+1)
		}
	}
	bits.Bytes = bits.Bytes[:(bits.BitLength+7)/8]
	return e.der(bits)
}

var extendedUsages = map[string]string{
	"serverAuth": "1.3.6.1.5.5.7.3.1", "clientAuth": "1.3.6.1.5.5.7.3.2", "codeSigning": "1.3.6.1.5.5.7.3.3",
	"emailProtection": "1.3.6.1.5.5.7.3.4", "timeStamping": "1.3.6.1.5.5.7.3.8", "OCSPSigning": "1.3.6.1.5.5.7.3.9",
	"ipsecIKE": "1.3.6.1.5.5.7.3.17", "pkInitKDC": "1.3.6.1.5.2.3.5", "msSmartcardLogin": "1.3.6.1.4.1.311.20.2.2",
	"msCodeInd": "1.3.6.1.4.1.311.2.1.21", "msCodeCom": "1.3.6.1.4.1.311.2.1.22", "msCTLSign": "1.3.6.1.4.1.311.10.3.1",
	"msEFS": "1.3.6.1.4.1.311.10.3.4",
}

func (e *encoder) extendedKeyUsage(all []term) []byte {
	return e.sequence(e.each(all, func(t term) []byte { return e.oid(t.key, extendedUsages) })...)
}

func (e *encoder) subjectKeyID(all []term) []byte {
	if len(all) == 1 && all[0].key == "hash" {
		return e.der(keyID(e.subjectKey))
	}
	var digits strings.Builder
	for _, t := range all {
		rest, _ := t.v.(string)
		digits.WriteString(t.key + strings.ReplaceAll(rest, ":", ""))
	}
	id, err := hex.DecodeString(digits.String())
	if err != nil {
		return e.fail("it takes the word hash, or hexadecimal digits")
	}
	return e.der(id)
}

func (e *encoder) authorityKeyID(all []term) []byte {
	var id, issuer []byte
	if slices.ContainsFunc(all, func(t term) bool { return t.key == "keyid" }) {
		id = keyID(e.issuerKey)
		if e.issuer != nil && e.issuer.SubjectKeyId != nil {
			id = e.issuer.SubjectKeyId
		}
		id = e.tagged(0, id)
	}
	for _, t := range all {
		switch wanted := t.key == "issuer" && (t.v == "always" || id == nil); {
		case t.key != "issuer" && t.key != "keyid":
			return e.fail("it takes keyid and issuer")
		case wanted && e.issuer != nil:
			issuer = append(e.nested(1, e.nested(nameDirectory, e.issuer.RawIssuer)),
				e.retagged(2, e.der(e.issuer.SerialNumber))...)
		case wanted:
			return e.fail("a certificate that signs itself cannot name its issuer here; use keyid")
		}
	}
	return e.sequence(id, issuer)
}

func (e *encoder) informationAccess(all []term) []byte {
	methods := map[string]string{
		"OCSP": "1.3.6.1.5.5.7.48.1", "caIssuers": "1.3.6.1.5.5.7.48.2", "caRepository": "1.3.6.1.5.5.7.48.5",
	}
	return e.sequence(e.each(all, func(t term) []byte {
		return e.sequence(e.oid(t.key, methods), bytes.Join(e.namesIn(t), nil))
	})...)
}

func (e *encoder) distributionPoints(all []term) []byte {
	return e.sequence(e.each(all, func(t term) []byte {
		if t.key == "fullname" {
			return e.sequence(e.nested(0, e.nested(0, e.namesIn(t)...)))
		} else if slices.Contains([]string{"relativename", "crlissuer", "reasons"}, t.key) {
			return e.fail("Natron does not implement %s", t.key)
		}
		return e.sequence(e.nested(0, e.nested(0, e.generalName(t))))
	})...)
}

func (e *encoder) policies(all []term) []byte {
	return e.sequence(e.each(all, func(t term) []byte {
		var statements []string
		if function.Convert(t.v, &statements) != nil {
			return e.fail("Natron does not implement user notices; a policy takes a list of URLs")
		}
		var qualifiers []byte
		for _, url := range statements {
			location := e.der(asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte(url)})
			qualifiers = append(qualifiers, e.sequence(e.oid("1.3.6.1.5.5.7.2.1", nil), location)...)
		}
		if qualifiers != nil {
			qualifiers = e.sequence(qualifiers)
		}
		return e.sequence(e.oid(t.key, nil), qualifiers)
	})...)
}

// grouped writes a sequence of two optional parts, [0] and [1], each made of the terms with its key.
func (e *encoder) grouped(all []term, keys []string, encode func(tag int, terms []term) []byte) []byte {
	if len(all) == 0 || slices.ContainsFunc(all, func(t term) bool { return !slices.Contains(keys, t.key) }) {
		return e.fail("it takes %s", strings.Join(keys, " and "))
	}
	var parts [][]byte
	for tag, key := range keys {
		if chosen := slices.DeleteFunc(slices.Clone(all), func(t term) bool { return t.key != key }); len(chosen) > 0 {
			parts = append(parts, encode(tag, chosen))
		}
	}
	return e.sequence(parts...)
}

func (e *encoder) policyConstraints(all []term) []byte {
	return e.grouped(all, []string{"requireExplicitPolicy", "inhibitPolicyMapping"}, func(tag int, chosen []term) []byte {
		return e.retagged(tag, e.number(chosen[0].text()))
	})
}

func (e *encoder) nameConstraints(all []term) []byte {
	return e.grouped(all, []string{"permitted", "excluded"}, func(tag int, chosen []term) []byte {
		var subtrees [][]byte
		for _, t := range chosen {
			for _, name := range e.namesIn(t) {
				subtrees = append(subtrees, e.sequence(name))
			}
		}
		return e.nested(tag, subtrees...)
	})
}

func (e *encoder) inhibitAnyPolicy(all []term) []byte {
	if len(all) != 1 {
		return e.fail("it takes one number")
	} else if all[0].key == "value" {
		return e.number(all[0].text())
	}
	return e.number(all[0].key)
}

func (e *encoder) tlsFeature(all []term) []byte {
	features := map[string]string{"status_request": "5", "status_request_v2": "17"}
	return e.sequence(e.each(all, func(t term) []byte { return e.number(cmp.Or(features[t.key], t.key)) })...)
}

// extension is one kind of extension.
type extension struct {
	name, oid string
	shown     string // in changes, if not its name
	alias     string // from Salt's older module
	byIssuer  bool   // only a certificate has it, and never a request
	encode    func(*encoder, []term) []byte
}

// extensions are in the order in which Salt writes them.
var extensions = []extension{
	{"basicConstraints", "2.5.29.19", "", "X509v3 Basic Constraints", false, (*encoder).basicConstraints},
	{"keyUsage", "2.5.29.15", "", "X509v3 Key Usage", false, (*encoder).keyUsage},
	{"extendedKeyUsage", "2.5.29.37", "", "X509v3 Extended Key Usage", false, (*encoder).extendedKeyUsage},
	{"subjectKeyIdentifier", "2.5.29.14", "", "X509v3 Subject Key Identifier", false, (*encoder).subjectKeyID},
	{"authorityKeyIdentifier", "2.5.29.35", "", "X509v3 Authority Key Identifier", true, (*encoder).authorityKeyID},
	{"issuerAltName", "2.5.29.18", "", "X509v3 Issuer Alternative Name", true, (*encoder).alternativeNames},
	{
		"authorityInfoAccess", "1.3.6.1.5.5.7.1.1", "", "Authority Information Access", true,
		(*encoder).informationAccess,
	},
	{"subjectAltName", "2.5.29.17", "", "X509v3 Subject Alternative Name", false, (*encoder).alternativeNames},
	{
		"crlDistributionPoints", "2.5.29.31", "cRLDistributionPoints", "X509v3 CRL Distribution Points", true,
		(*encoder).distributionPoints,
	},
	{"certificatePolicies", "2.5.29.32", "", "X509v3 Certificate Policies", false, (*encoder).policies},
	{"policyConstraints", "2.5.29.36", "", "X509v3 Policy Constraints", false, (*encoder).policyConstraints},
	{"inhibitAnyPolicy", "2.5.29.54", "", "X509v3 Inhibit Any Policy", false, (*encoder).inhibitAnyPolicy},
	{"nameConstraints", "2.5.29.30", "", "X509v3 Name Constraints", false, (*encoder).nameConstraints},
	{
		"noCheck", "1.3.6.1.5.5.7.48.1.5", "OCSPNoCheck", "OCSP No Check", false, func(*encoder, []term) []byte {
			return asn1.NullBytes
		},
	},
	{"tlsfeature", "1.3.6.1.5.5.7.1.24", "TLSFeature", "TLS Feature", false, (*encoder).tlsFeature},
}

func find(all []pkix.Extension, oid string) *pkix.Extension {
	if i := slices.IndexFunc(all, func(x pkix.Extension) bool { return x.Id.String() == oid }); i >= 0 {
		return &all[i]
	}
	return nil
}

// extensionsOf returns the extensions that some arguments name, then those of a request that they do not name.
func (e *encoder) extensionsOf(arguments *value.Dict, requested []pkix.Extension) (own []pkix.Extension, _ error) {
	if arguments.Get("nsComment") != nil || arguments.Get("nsCertType") != nil {
		return nil, errors.New("nsComment and nsCertType are currently not implemented.")
	}
	var copied []pkix.Extension
	for _, kind := range extensions {
		setting, asked := arguments.Get(kind.name), find(requested, kind.oid)
		switch {
		case kind.byIssuer && e.issuerKey == nil:
		case setting != nil:
			all, critical := terms(setting)
			oid, _ := parseOID(kind.oid)
			own = append(own, pkix.Extension{Id: oid, Critical: critical, Value: kind.encode(e, all)})
		case asked != nil && !kind.byIssuer && !arguments.Has(kind.name): // None keeps a request's extension out
			copied = append(copied, *asked)
		}
		if e.err != nil {
			return nil, function.Invalid("Invalid configuration for %s: %v", kind.name, e.err)
		}
	}
	return append(own, copied...), nil
}

// extensionChanges returns Salt's account of how extensions differ, or nil.
func extensionChanges(current, wanted []pkix.Extension) *value.Dict {
	shown := func(x pkix.Extension) string {
		for _, kind := range extensions {
			if kind.oid == x.Id.String() {
				return cmp.Or(kind.shown, kind.name)
			}
		}
		return x.Id.String()
	}
	added, changed, removed := value.NewList(), value.NewList(), value.NewList()
	for _, x := range wanted {
		if old := find(current, x.Id.String()); old == nil {
			added.Append(shown(x))
		} else if old.Critical != x.Critical || !bytes.Equal(old.Value, x.Value) {
			changed.Append(shown(x))
		}
	}
	for _, x := range current {
		if find(wanted, x.Id.String()) == nil {
			removed.Append(shown(x))
		}
	}
	if added.Len()+changed.Len()+removed.Len() == 0 {
		return nil
	}
	return value.NewDict("added", added, "changed", changed, "removed", removed)
}
