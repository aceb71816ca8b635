package certs

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"

	"github.com/natron-salt/natron/internal/python/value"
)

// LoadRequest reads a certificate signing request, and checks its signature.
func LoadRequest(source string) (*x509.CertificateRequest, Encoding, error) {
	blocks, encoding, err := load(source, "CERTIFICATE REQUEST")
	if err != nil {
		return nil, encoding, err
	}
	request, err := x509.ParseCertificateRequest(blocks[0].Bytes)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, encoding, &UnreadableError{"certificate signing request", err}
	}
	return request, encoding, nil
}

// EncodeRequest returns the DER of a request as the content of a file.
func EncodeRequest(encoding Encoding, raw []byte) (string, error) {
	return encoding.encode("CERTIFICATE REQUEST", raw)
}

// RequestDraft is a request that is yet to be signed.
type RequestDraft struct {
	template x509.CertificateRequest
	digest   string
	signer   crypto.Signer
}

// NewRequestDraft reads normalized arguments.
func NewRequestDraft(arguments *value.Dict) (*RequestDraft, error) {
	s, subject, err := readSettings(arguments)
	if err != nil {
		return nil, err
	}
	key, err := LoadKey(s.PrivateKey, s.Passphrase)
	if err != nil {
		return nil, err
	}
	d := &RequestDraft{x509.CertificateRequest{RawSubject: subject}, s.Digest, key.Signer}
	if d.template.SignatureAlgorithm, err = signatureAlgorithm(key.Public(), s.Digest); err != nil {
		return nil, err
	}
	d.template.ExtraExtensions, err = (&encoder{subjectKey: key.Public()}).extensionsOf(s.Rest, nil)
	return d, err
}

// Sign returns the DER of the request.
func (d *RequestDraft) Sign() ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, &d.template, d.signer)
}

// Changes returns how a request differs from the draft, as Salt's changes show it.
func (d *RequestDraft) Changes(current *x509.CertificateRequest) *value.Dict {
	changes := value.NewDict()
	if digestDiffers(current.SignatureAlgorithm, d.digest) {
		changes.Set("digest", d.digest)
	}
	if !sameKey(d.signer.Public(), current.PublicKey) {
		changes.Set("private_key", true)
	}
	if subject := nameText(d.template.RawSubject); subject != nameText(current.RawSubject) {
		changes.Set("subject_name", subject)
	}
	if differing := extensionChanges(current.Extensions, d.template.ExtraExtensions); differing != nil {
		changes.Set("extensions", differing)
	}
	return changes
}
