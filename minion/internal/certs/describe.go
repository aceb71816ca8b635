package certs

import (
	"cmp"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// colonHex writes bytes as in AB:CD.
func colonHex(raw []byte) string { return strings.ReplaceAll(fmt.Sprintf("% X", raw), " ", ":") }

func sizeOrNone(bits int) any {
	if bits == 0 {
		return nil
	}
	return bits
}

// describeCertificate returns what x509.read_certificate does.
func describeCertificate(c *x509.Certificate) *value.Dict {
	algorithm, bits := Describe(c.PublicKey)
	short, medium, long := md5.Sum(c.Raw), sha1.Sum(c.Raw), sha256.Sum256(c.Raw)
	described := value.NewDict("version", c.Version, "key_size", sizeOrNone(bits), "key_type", algorithm,
		"serial_number", colonHex(c.SerialNumber.Bytes()),
		"fingerprints",
		value.NewDict("sha1", colonHex(medium[:]), "sha256", colonHex(long[:]), "md5", colonHex(short[:])))
	describeName(described, "subject", c.Subject, c.RawSubject)
	describeName(described, "issuer", c.Issuer, c.RawIssuer)
	described.Update(value.NewDict("not_before", c.NotBefore.Format(time.DateTime),
		"not_after", c.NotAfter.Format(time.DateTime),
		"public_key", publicPEM(c.PublicKey), "extensions", describeExtensions(c),
		"signature_algorithm", signatureName(c.SignatureAlgorithm)))
	return described
}

func signatureName(algorithm x509.SignatureAlgorithm) string {
	name := algorithm.String()
	if digest, isRSA := strings.CutSuffix(name, "-RSA"); isRSA {
		return strings.ToLower(digest) + "WithRSAEncryption"
	} else if digest, isEC := strings.CutPrefix(name, "ECDSA-"); isEC {
		return "ecdsa-with-" + digest
	}
	return strings.ToLower(name)
}

func describeName(into *value.Dict, key string, name pkix.Name, raw []byte) {
	parts := value.NewDict()
	for _, a := range attributes {
		if i := slices.IndexFunc(name.Names, func(pair pkix.AttributeTypeAndValue) bool {
			return pair.Type.String() == a.oid
		}); i >= 0 {
			parts.Set(a.name, fmt.Sprint(name.Names[i].Value))
		}
	}
	sum := sha1.Sum(raw)
	slices.Reverse(sum[:4])
	into.Update(value.NewDict(key, parts, key+"_hash", colonHex(sum[:4]), key+"_str", nameText(raw)))
}

// describeExtensions spells out the common extensions, and gives the others as their DER in hexadecimal.
func describeExtensions(c *x509.Certificate) *value.Dict {
	all := value.NewDict()
	for _, kind := range extensions {
		x := find(c.Extensions, kind.oid)
		if x == nil {
			continue
		}
		d := value.NewDict("critical", x.Critical)
		switch kind.name {
		case "basicConstraints":
			d.Update(value.NewDict("ca", c.IsCA, "pathlen", nil))
			if c.MaxPathLen >= 0 {
				d.Set("pathlen", c.MaxPathLen)
			}
		case "keyUsage":
			for bit, usage := range keyUsages {
				d.Set(usage, c.KeyUsage&(1<<bit) != 0)
			}
		case "extendedKeyUsage":
			d.Set("value", usageNames(x.Value))
		case "subjectKeyIdentifier":
			d.Set("value", colonHex(c.SubjectKeyId))
		case "authorityKeyIdentifier":
			var id struct {
				Key    []byte        `asn1:"optional,tag:0"`
				Issuer asn1.RawValue `asn1:"optional,tag:1"`
				Serial []byte        `asn1:"optional,tag:2"`
			}
			_, _ = asn1.Unmarshal(x.Value, &id) // what cannot be read is shown as None
			d.Update(value.NewDict("keyid", env.OrNone(colonHex(id.Key)), "issuer", nil,
				"issuer_sn", env.OrNone(strings.TrimPrefix(colonHex(id.Serial), "00:"))))
			if id.Issuer.Bytes != nil {
				d.Set("issuer", generalNames(id.Issuer.Bytes))
			}
		case "subjectAltName", "issuerAltName":
			var list asn1.RawValue
			_, _ = asn1.Unmarshal(x.Value, &list)
			d.Set("value", generalNames(list.Bytes))
		default:
			d.Set("value", colonHex(x.Value))
		}
		all.Set(kind.name, d)
	}
	return all
}

func usageNames(raw []byte) *value.List {
	var oids []asn1.ObjectIdentifier
	_, _ = asn1.Unmarshal(raw, &oids) // ParseCertificate has read it
	byOID := map[string]string{}
	for name, oid := range extendedUsages {
		byOID[oid] = name
	}
	names := value.NewList()
	for _, oid := range oids {
		names.Append(cmp.Or(byOID[oid.String()], oid.String()))
	}
	return names
}

func generalNames(raw []byte) *value.List {
	names := value.NewList()
	for len(raw) > 0 {
		var name asn1.RawValue
		var err error
		if raw, err = asn1.Unmarshal(raw, &name); err != nil {
			break
		}
		switch label := map[int]string{nameDNS: "DNS:", nameEmail: "mail:", nameURI: "URI:"}[name.Tag]; {
		case label != "":
			names.Append(label + string(name.Bytes))
		case name.Tag == nameIP:
			address, _ := netip.AddrFromSlice(name.Bytes)
			names.Append("IP:" + address.StringExpanded())
		case name.Tag == nameDirectory:
			names.Append("dirName:" + nameText(name.Bytes))
		default:
			names.Append(colonHex(name.FullBytes))
		}
	}
	return names
}
