package certs

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"path/filepath"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Lacks are the arguments that Salt implements and Natron does not.
func Lacks() []string {
	return []string{"pkcs12_passphrase", "pkcs12_encryption_compat", "pkcs12_friendlyname", "managed_private_key"}
}

// pure declares a function that needs nothing but its arguments.
func pure[A, R any](name, doc string, run func(A) (R, error)) *env.Func {
	return function.Define("x509."+name, doc, func(_ context.Context, _ *env.Env, a A) (R, error) { return run(a) })
}

// Functions returns the x509 execution functions.
func Functions() []*env.Func {
	return []*env.Func{
		pure("create_private_key", "Make a private key.", createKey).Lacks(Lacks()...),
		pure("create_csr", "Make a certificate signing request.", createRequest),
		function.Define("x509.create_certificate", "Make a certificate.", createCertificate).Lacks(Lacks()...),
		function.Define("x509.sign_remote_certificate", "Sign a certificate for another minion, under a policy.",
			signForPeer),
		function.Define("x509.get_signing_policy", "Return a signing policy.",
			func(ctx context.Context, e *env.Env, a struct {
				Policy string `arg:"signing_policy,required"`
				Server string `arg:"ca_server"`
			}) (*value.Dict, error) {
				return Authority{a.Server, a.Policy}.policy(ctx, e)
			}),
		pure("get_pem_entry", "Return the first PEM entry of a text or a file, in its usual layout.", func(a struct {
			Text string `arg:"text,required"`
			Type string `arg:"pem_type"`
		}) (string, error) {
			return Entry(a.Text, a.Type)
		}),
		pure("get_pem_entries", "Return the first PEM entry of each file that a glob matches.",
			eachFile(func(path string) (any, error) { return Entry(path, "") })),
		pure("write_pem", "Write a PEM entry to a file that only its owner may read.", writePEM),
		pure("read_certificate", "Describe a certificate.", func(a certificateArgs) (any, error) {
			return readCertificate(a.Source)
		}),
		pure("read_certificates", "Describe the certificate in each file that a glob matches.",
			eachFile(readCertificate)),
		pure("get_public_key", "Return the public key of a key, a certificate or a request.", func(a struct {
			Source     string `arg:"key,required"`
			Passphrase string `arg:"passphrase"`
		}) (string, error) {
			key, err := publicKeyIn(a.Source, a.Passphrase)
			return publicPEM(key), err
		}),
		pure("get_private_key_size", "Return the size of a private key in bits.", keySize),
		pure("verify_private_key", "Tell whether a private key belongs to a public key or a certificate.", verifyKey),
		pure("verify_signature", "Tell whether a key has signed a certificate.", verifySignature),
		pure("expires", "Tell whether a certificate ends within some days.", func(a expiryArgs) (any, error) {
			report, err := a.report("expires")
			return report.Get("expires"), err
		}),
		pure("expired", "Return a certificate's name, and whether it has ended.",
			func(a certificateArgs) (*value.Dict, error) {
				return expiryArgs{certificateArgs: a}.report("expired")
			}),
		pure("will_expire", "Return a certificate's name, and whether it ends within some days.",
			func(a expiryArgs) (*value.Dict, error) {
				report, err := a.report("will_expire")
				report.Set("check_days", a.Days)
				return report, err
			}),
	}
}

// output says where a new thing goes.
type output struct {
	Path string `arg:"path,keyword" doc:"Write it there, in place of returning it."`
	Raw  bool   `arg:"raw,keyword" doc:"Return bytes, in place of PEM text or base64."`
}

// privately writes a file. One that is new is for its owner alone.
func privately(path, text string) error {
	perms := fsedit.Perms{}
	if !fsedit.Exists(path) {
		perms.Mode = fsedit.ModeOf(0o600)
	}
	return fsedit.WriteText(path, text, perms)
}

func (o output) deliver(text string, encoding Encoding, label string) (any, error) {
	switch {
	case o.Path != "" && encoding == PEM:
		return "PEM written to " + o.Path, privately(o.Path, text)
	case o.Path != "":
		return label + " written to " + o.Path, privately(o.Path, text)
	case o.Raw:
		return value.Bytes(text), nil
	case encoding == DER:
		return base64.StdEncoding.EncodeToString([]byte(text)), nil
	}
	return text, nil
}

func createKey(a struct {
	KeySpec
	output
}) (any, error) {
	key, err := a.Generate()
	if err != nil {
		return nil, err
	}
	text, err := a.Encode(key)
	if err != nil {
		return nil, err
	}
	return a.deliver(text, a.Encoding, "Private key")
}

func createRequest(a struct {
	Key      string   `arg:"private_key,required"`
	Encoding Encoding `arg:"encoding,keyword" default:"pem"`
	output
	Arguments *value.Dict `arg:"**kwargs" doc:"As for the state x509.csr_managed."`
}) (any, error) {
	arguments, _ := Normalize(a.Arguments)
	arguments.Set("private_key", a.Key)
	draft, err := NewRequestDraft(arguments)
	if err != nil {
		return nil, err
	}
	raw, err := draft.Sign()
	if err != nil {
		return nil, err
	}
	text, _ := EncodeRequest(a.Encoding, raw)
	return a.deliver(text, a.Encoding, "CSR")
}

func createCertificate(ctx context.Context, e *env.Env, a struct {
	Authority
	Encoding Encoding `arg:"encoding" default:"pem"`
	Append   []string `arg:"append_certs"`
	output
	Overwrite bool        `arg:"overwrite,keyword" default:"true"`
	Arguments *value.Dict `arg:"**kwargs" doc:"As for the state x509.certificate_managed."`
}) (any, error) {
	if a.Path != "" && !a.Overwrite && fsedit.IsFile(a.Path) {
		return "The file at " + a.Path + " exists and overwrite was set to false", nil
	}
	chain, err := Appended(a.Append)
	if err != nil {
		return nil, err
	}
	arguments, _ := Normalize(a.Arguments)
	certificate, err := a.Issue(ctx, e, arguments)
	if err != nil {
		return nil, err
	}
	text, err := EncodeChain(a.Encoding, append([]*x509.Certificate{certificate}, chain...)...)
	if err != nil {
		return nil, err
	}
	return a.deliver(text, a.Encoding, "Certificate")
}

func writePEM(a struct {
	Text      string `arg:"text,required"`
	Path      string `arg:"path,required"`
	Overwrite bool   `arg:"overwrite" default:"true" doc:"False keeps a key and DH parameters beside a new certificate."`
	Type      string `arg:"pem_type"`
}) (string, error) {
	text, err := Entry(a.Text, a.Type)
	if err != nil {
		return "", err
	}
	if a.Type == "CERTIFICATE" && !a.Overwrite {
		key, _ := Entry(a.Path, ".*PRIVATE KEY") // each is kept if it is there
		parameters, _ := Entry(a.Path, "DH PARAMETERS")
		text = key + text + parameters
	}
	return "PEM written to " + a.Path, privately(a.Path, text)
}

type globArgs struct {
	Glob string `arg:"glob_path,required"`
}

// eachFile leaves out the files that hold something else.
func eachFile(read func(path string) (any, error)) func(globArgs) (*value.Dict, error) {
	return func(a globArgs) (*value.Dict, error) {
		paths, err := filepath.Glob(a.Glob)
		found := value.NewDict()
		for _, path := range paths {
			v, err := read(path)
			_, unreadable := errors.AsType[*UnreadableError](err)
			_, invalid := errors.AsType[*function.InvocationError](err)
			if err == nil {
				found.Set(path, v)
			} else if !unreadable && !invalid {
				return nil, err
			}
		}
		return found, err
	}
}

type certificateArgs struct {
	Source string `arg:"certificate,required" doc:"A path, or the certificate itself."`
}

func readCertificate(source string) (any, error) {
	chain, _, err := LoadChain(source)
	if err != nil {
		return nil, err
	}
	return describeCertificate(chain[0]), nil
}

type expiryArgs struct {
	certificateArgs
	Days int `arg:"days" default:"0"`
}

func (a expiryArgs) report(key string) (*value.Dict, error) {
	report := value.NewDict()
	chain, _, err := LoadChain(a.Source)
	if err != nil {
		return report, err
	}
	if fsedit.IsFile(a.Source) {
		report.Set("path", a.Source)
	}
	if name := chain[0].Subject.CommonName; name != "" {
		report.Set("cn", name)
	}
	report.Set(key, !chain[0].NotAfter.After(AfterDays(time.Now(), float64(a.Days))))
	return report, nil
}

func keySize(a struct {
	Source     string `arg:"private_key,required"`
	Passphrase string `arg:"passphrase"`
}) (any, error) {
	key, err := LoadKey(a.Source, a.Passphrase)
	if err != nil {
		return nil, err
	}
	_, bits := Describe(key.Public())
	return sizeOrNone(bits), nil
}

func verifyKey(a struct {
	Private    string `arg:"private_key,required"`
	Public     string `arg:"public_key,required"`
	Passphrase string `arg:"passphrase"`
}) (bool, error) {
	private, err := LoadKey(a.Private, a.Passphrase)
	if err != nil {
		return false, err
	}
	public, err := publicKeyIn(a.Public, "")
	return err == nil && sameKey(private.Public(), public), err
}

func verifySignature(a struct {
	certificateArgs
	Signer     string `arg:"signing_pub_key" doc:"By default the certificate's own key."`
	Passphrase string `arg:"signing_pub_key_passphrase"`
}) (bool, error) {
	chain, _, err := LoadChain(a.Source)
	if err != nil {
		return false, err
	}
	key, err := publicKeyIn(cmp.Or(a.Signer, a.Source), a.Passphrase)
	return err == nil && signedBy(chain[0], key), err
}
