package certs

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// LoadChain reads one certificate, and any that follow it.
func LoadChain(source string) (chain []*x509.Certificate, _ Encoding, _ error) {
	blocks, encoding, err := load(source, "CERTIFICATE")
	for _, block := range blocks {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, encoding, &UnreadableError{"certificate", err}
		}
		chain = append(chain, certificate)
	}
	return chain, encoding, err
}

// Appended reads the first certificate of each source, as Salt does for append_certs.
func Appended(sources []string) (chain []*x509.Certificate, _ error) {
	for _, source := range sources {
		found, _, err := LoadChain(source)
		if err != nil {
			return nil, fmt.Errorf("append_certs: %w", err)
		}
		chain = append(chain, found[0])
	}
	return chain, nil
}

// EncodeChain returns certificates as the content of a file.
func EncodeChain(encoding Encoding, chain ...*x509.Certificate) (string, error) {
	var blocks [][]byte
	for _, certificate := range chain {
		blocks = append(blocks, certificate.Raw)
	}
	return encoding.encode("CERTIFICATE", blocks...)
}

// Normalize gives arguments their current names, and returns the keys that mean nothing to a certificate or a request.
func Normalize(arguments *value.Dict) (normal *value.Dict, unknown []string) {
	normal = arguments.Clone()
	rename := func(name string, aliases ...string) {
		for _, alias := range aliases {
			if v, given := normal.Delete(alias); given {
				normal.Set(name, v)
			}
		}
	}
	rename("digest", "algorithm")
	for _, a := range attributes {
		rename(a.name, a.aliases...)
	}
	for _, kind := range extensions {
		rename(kind.name, kind.alias)
	}
	for key := range normal.All() {
		if name := value.Str(key); !isContent(name) && !slices.Contains(strings.Fields(localKeys), name) {
			unknown = append(unknown, name)
		}
	}
	return normal, unknown
}

// localKeys name things on the host. They never go to another minion, and are never taken from one.
const localKeys = `signing_private_key signing_private_key_passphrase signing_cert private_key private_key_passphrase
	copypath prepend_cn`

// isContent reports whether an argument says what a certificate holds.
func isContent(name string) bool {
	return slices.Contains(strings.Fields(
		"subject digest public_key csr serial_number not_before not_after days_valid nsComment nsCertType"), name) ||
		slices.ContainsFunc(attributes, func(a attribute) bool { return a.name == name }) ||
		slices.ContainsFunc(extensions, func(kind extension) bool { return kind.name == name })
}

// settings are the arguments that are neither parts of the subject nor extensions.
type settings struct {
	SigningKey        string      `arg:"signing_private_key"`
	SigningPassphrase string      `arg:"signing_private_key_passphrase"`
	SigningCert       string      `arg:"signing_cert"`
	PublicKey         string      `arg:"public_key"`
	PrivateKey        string      `arg:"private_key"`
	Passphrase        string      `arg:"private_key_passphrase"`
	Request           string      `arg:"csr"`
	Subject           any         `arg:"subject"`
	Serial            any         `arg:"serial_number"`
	NotBefore         string      `arg:"not_before"`
	NotAfter          string      `arg:"not_after"`
	Days              float64     `arg:"days_valid" default:"365"`
	Digest            string      `arg:"digest" default:"sha256"`
	CopyPath          string      `arg:"copypath"`
	PrependCN         bool        `arg:"prepend_cn"`
	Rest              *value.Dict `arg:"**kwargs"`
}

func readSettings(arguments *value.Dict) (s settings, subject []byte, err error) {
	if err = function.Bind("x509", function.Args{Keywords: arguments}, &s); err != nil {
		return s, nil, err
	}
	if s.Digest = strings.ToLower(s.Digest); !value.Truth(s.Subject) {
		s.Subject = s.Rest
	}
	subject, err = encodeName(s.Subject)
	return s, subject, err
}

// subjectKey returns the key that is to be certified, and the request if there is one.
func (s settings) subjectKey() (key crypto.PublicKey, request *x509.CertificateRequest, err error) {
	if s.Request != "" {
		if request, _, err = LoadRequest(s.Request); err != nil {
			return nil, nil, err
		}
		key = request.PublicKey
	}
	if source := cmp.Or(s.PrivateKey, s.PublicKey); source != "" {
		key, err = publicKeyIn(source, s.Passphrase)
	}
	return key, request, err
}

// Draft is a certificate that is yet to be signed.
type Draft struct {
	settings
	template x509.Certificate
	issuer   *x509.Certificate // nil if it signs itself
	signer   crypto.Signer     // nil if another minion has the key
}

// NewDraft reads normalized arguments. With remote true, it does without the signing key.
func NewDraft(arguments *value.Dict, remote bool) (*Draft, error) {
	s, subject, err := readSettings(arguments)
	if err != nil {
		return nil, err
	}
	d := &Draft{settings: s, template: x509.Certificate{RawSubject: subject}}
	key, request, err := s.subjectKey()
	if err = cmp.Or(err, d.loadIssuer(remote), d.setSerialAndTimes()); err != nil {
		return nil, err
	}
	e := encoder{subjectKey: key, issuer: d.issuer}
	if d.issuer == nil {
		e.subjectKey, e.issuerKey = d.signer.Public(), d.signer.Public()
	} else if e.issuerKey = d.issuer.PublicKey; key == nil {
		return nil, function.Invalid("This certificate is not self-signed (signing_cert is set) and thus needs " +
			"public_key, private_key or csr to derive public key to sign")
	}
	var requested []pkix.Extension
	if request != nil {
		requested = request.Extensions
	}
	d.template.PublicKey = e.subjectKey
	if d.template.SignatureAlgorithm, err = signatureAlgorithm(e.issuerKey, s.Digest); err != nil {
		return nil, err
	}
	d.template.ExtraExtensions, err = e.extensionsOf(s.Rest, requested)
	return d, err
}

func (d *Draft) loadIssuer(remote bool) error {
	if d.SigningCert != "" {
		chain, _, err := LoadChain(d.SigningCert)
		if err != nil {
			return fmt.Errorf("signing_cert: %w", err)
		}
		d.issuer = chain[0]
	}
	switch {
	case remote && d.issuer == nil:
		return function.Invalid("the signing policy of ca_server has no signing_cert")
	case remote:
		return nil
	case d.SigningKey == "":
		return function.Invalid("Creating a certificate locally at least requires a signing private key.")
	}
	key, err := LoadKey(d.SigningKey, d.SigningPassphrase)
	if err != nil {
		return err
	} else if d.issuer != nil && !sameKey(d.issuer.PublicKey, key.Public()) {
		return function.Invalid("Signing private key does not match the certificate's public key")
	}
	d.signer = key.Signer
	return nil
}

func (d *Draft) setSerialAndTimes() error {
	if d.Serial != nil { // else Go draws one
		base := 10
		if _, isText := d.Serial.(string); isText {
			base = 16
		}
		serial, ok := new(big.Int).SetString(strings.ReplaceAll(value.Str(d.Serial), ":", ""), base)
		if d.template.SerialNumber = serial; !ok {
			return function.Invalid("Could not parse serial number %s", value.Str(d.Serial))
		}
	}
	now := time.Now().UTC()
	d.template.NotBefore, d.template.NotAfter = now, AfterDays(now, d.Days)
	for moment, text := range map[*time.Time]string{
		&d.template.NotBefore: d.NotBefore, &d.template.NotAfter: d.NotAfter,
	} {
		if parsed, err := time.Parse(time.DateTime, text); err == nil {
			*moment = parsed
		} else if text != "" {
			return function.Invalid("'%s' is not a time such as 2030-01-31 12:00:00", text)
		}
	}
	if d.template.NotAfter.Before(d.template.NotBefore) {
		return function.Invalid("The not valid after date must be after the not valid before date.")
	}
	return nil
}

// AfterDays adds days, also more than a Duration can hold.
func AfterDays(t time.Time, days float64) time.Time {
	return time.Unix(t.Unix()+int64(days*24*60*60), 0).UTC()
}

func (d *Draft) issuerName() []byte {
	if d.issuer == nil {
		return d.template.RawSubject
	}
	return d.issuer.RawSubject
}

// Sign makes the certificate, and leaves a copy in copypath.
func (d *Draft) Sign() (*x509.Certificate, error) {
	// A bare parent, since Go would add an extension of its own for one that has a key identifier.
	parent := &x509.Certificate{RawSubject: d.issuerName()}
	raw, err := x509.CreateCertificate(rand.Reader, &d.template, parent, d.template.PublicKey, d.signer)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(raw)
	if err != nil {
		return nil, fmt.Errorf("the arguments make a certificate that is not valid: %w", err)
	} else if d.CopyPath == "" {
		return certificate, nil
	}
	name := certificate.SerialNumber.Text(16) + ".crt"
	if common := certificate.Subject.CommonName; d.PrependCN && common != "" {
		name = strings.ReplaceAll(common, "/", "_") + "-" + name
	}
	text, _ := EncodeChain(PEM, certificate)
	return certificate, fsedit.WriteText(filepath.Join(d.CopyPath, name), text,
		fsedit.Perms{Mode: fsedit.ModeOf(0o600)})
}

// Changes returns how a certificate differs from the draft, as Salt's changes show it. Times do not count.
func (d *Draft) Changes(current *x509.Certificate) *value.Dict {
	changes := value.NewDict()
	if digestDiffers(current.SignatureAlgorithm, d.Digest) {
		changes.Set("digest", d.Digest)
	}
	if d.Serial != nil && d.template.SerialNumber.Cmp(current.SerialNumber) != 0 {
		changes.Set("serial_number", d.Serial)
	}
	if !sameKey(d.template.PublicKey, current.PublicKey) {
		changes.Set("private_key", true)
	}
	if d.issuer != nil && !signedBy(current, d.issuer.PublicKey) {
		changes.Set("signing_private_key", true)
	}
	if subject := nameText(d.template.RawSubject); subject != nameText(current.RawSubject) {
		changes.Set("subject_name", subject)
	}
	if issuer := nameText(d.issuerName()); issuer != nameText(current.RawIssuer) {
		changes.Set("issuer_name", issuer)
	}
	if differing := extensionChanges(current.Extensions, d.template.ExtraExtensions); differing != nil {
		changes.Set("extensions", differing)
	}
	return changes
}

func digestDiffers(algorithm x509.SignatureAlgorithm, digest string) bool {
	return algorithm != x509.PureEd25519 && !strings.Contains(algorithm.String(), strings.ToUpper(digest))
}

func signedBy(c *x509.Certificate, key crypto.PublicKey) bool {
	return (&x509.Certificate{PublicKey: key}).CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature) == nil
}
