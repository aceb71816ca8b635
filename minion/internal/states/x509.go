package states

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/certs"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

func x509States() []*Func {
	return []*Func{
		function.Define("x509.private_key_managed", "Keep a private key in a file, by default with mode 0400.", x509Key).
			Lacks(certs.Lacks()...),
		function.Define("x509.certificate_managed", "Keep a certificate in a file, and renew it in time.",
			x509Certificate).Lacks(certs.Lacks()...),
		function.Define("x509.csr_managed", "Keep a certificate signing request in a file.", x509Request),
		function.Define("x509.pem_managed", "Keep the first PEM entry of a text in a file.", x509PEM),
	}
}

// x509File is the file of an x509 state. file.managed writes it, and never shows its content.
type x509File struct {
	path      string
	arguments *value.Dict // of file.managed
}

var x509FileManaged = function.Define("file.managed", "", fileManaged)

// newX509File takes the arguments of file.managed out of a state's, and returns the rest too.
func newX509File(path string, arguments *value.Dict) (x509File, *value.Dict) {
	f := x509File{path, value.NewDict("name", path, "show_changes", false)}
	rest := arguments.Clone()
	for key := range strings.FieldsSeq(
		"user group mode attrs makedirs dir_mode backup create follow_symlinks tmp_dir tmp_ext selinux") {
		if v, given := rest.Delete(key); given {
			f.arguments.Set(key, v)
		}
	}
	for _, obsolete := range []string{"text", "verbose", "cipher", "version", "serial_bits"} { // of Salt's older module
		rest.Delete(obsolete)
	}
	return f, rest
}

// manage sees to the file's owner and mode and, unless it is empty, to its content.
func (f x509File) manage(ctx context.Context, e *Env, content string) (state.Result, error) {
	arguments := f.arguments.Clone()
	if arguments.Set("replace", content != ""); content != "" {
		arguments.Set("contents", value.TextOrBytes(content))
	}
	out, err := x509FileManaged.Run(ctx, e, function.Args{Keywords: arguments})
	result, _ := out.Value.(state.Result)
	return result, err
}

// present reports whether there is a file to look at. A link that is to be replaced is none.
func (f x509File) present() bool {
	return fsedit.IsFile(f.path) && (f.arguments.Get("follow_symlinks") != false || !fsedit.IsLink(f.path))
}

// x509Plan is what a state has found.
type x509Plan struct {
	noun    string
	changes *value.Dict
	unknown []string // arguments
	// make returns the new content. It is called only if there are changes.
	make func() (string, error)
}

// carryOut writes the file if the plan has changes, and else sees only to its owner and mode.
func (f x509File) carryOut(ctx context.Context, e *Env, plan x509Plan) (state.Result, error) {
	dry := *e
	dry.Test = true
	file, err := f.manage(ctx, &dry, "")
	if err != nil || file.Status == state.Failed {
		return file, err
	}
	verb, content := either(f.present(), "recreated", "created"), ""
	result := state.OK("The %s is in the correct state", plan.noun)
	switch {
	case !f.present() && f.arguments.Get("create") == false:
		return result, nil
	case plan.changes.Len() > 0 && e.Test:
		result = state.Would("The %s would have been %s", plan.noun, verb).WithChanges(plan.changes)
	case plan.changes.Len() > 0:
		result = state.OK("The %s has been %s", plan.noun, verb).WithChanges(plan.changes)
		if content, err = plan.make(); err != nil {
			return state.Result{}, err
		}
	case file.Changed():
		result.Status, result.Changes = either(e.Test, state.Pending, state.Succeeded), file.Changes
	}
	if !e.Test && result.Changed() {
		if file, err = f.manage(ctx, e, content); err != nil || file.Status == state.Failed {
			return state.Fail("Could not %s file: %s", either(f.present(), "update", "create"), file.Comment), err
		}
	}
	for _, name := range plan.unknown {
		result.Warnings = append(result.Warnings, state.Ignored(e.Step.FullName(), "'"+name+"'"))
	}
	return result, nil
}

func isUnreadable(err error) bool {
	_, unreadable := errors.AsType[*certs.UnreadableError](err)
	return unreadable
}

// onlyAmong reports whether all changes are of some kinds.
func onlyAmong(changes *value.Dict, kinds ...any) bool {
	return !slices.ContainsFunc(changes.Keys(), func(kind any) bool { return !slices.Contains(kinds, kind) })
}

func refuseUnknown(rest *value.Dict) error {
	if rest.Len() > 0 {
		return function.Invalid("Unrecognized keyword arguments: %s", value.Repr(value.NewList(rest.Keys()...)))
	}
	return nil
}

func x509PEM(ctx context.Context, e *Env, a struct {
	named
	Text      string      `arg:"text,required" doc:"PEM text, however it is indented or joined, or a path."`
	Arguments *value.Dict `arg:"**kwargs" doc:"Arguments of file.managed, such as user, mode and makedirs."`
}) (state.Result, error) {
	file, rest := newX509File(a.Name, a.Arguments)
	entry, err := certs.Entry(a.Text, "")
	if err = cmp.Or(refuseUnknown(rest), err); err != nil {
		return state.Result{}, err
	}
	return file.manage(ctx, e, entry)
}

type x509KeyArgs struct {
	named
	certs.KeySpec
	New       bool        `arg:"new" doc:"Make a new key at each run; it is for use with prereq."`
	Overwrite bool        `arg:"overwrite" doc:"Replace a file that cannot be read as a key with this passphrase."`
	Arguments *value.Dict `arg:"**kwargs" doc:"Arguments of file.managed, such as user, mode and makedirs."`
}

// inspect returns the key in the file, if it can be read, and how it differs.
func (a x509KeyArgs) inspect(file x509File) (current certs.Key, changes *value.Dict, err error) {
	bits, err := a.Bits()
	if err != nil || !file.present() {
		return current, value.NewDict("created", a.Name), err
	} else if a.New {
		return current, value.NewDict("replaced", a.Name), nil
	}
	current, err = certs.LoadKey(a.Name, a.Passphrase)
	locked := errors.Is(err, certs.ErrWrongPassphrase) || errors.Is(err, certs.ErrMissingPassphrase)
	switch {
	case a.Overwrite && locked:
		return certs.Key{}, value.NewDict("passphrase", true, "created", a.Name), nil
	case a.Overwrite && isUnreadable(err):
		return certs.Key{}, value.NewDict("created", a.Name), nil
	case errors.Is(err, certs.ErrWrongPassphrase):
		err = errors.New(
			"The provided passphrase cannot decrypt the private key. Pass overwrite: true to force regeneration")
	case locked:
		err = errors.New(
			"The existing file is encrypted. Pass overwrite: true to force regeneration without passphrase")
	case isUnreadable(err):
		err = errors.New("The existing file does not seem to be a private key formatted as DER or PEM. Pass " +
			"overwrite: true to force regeneration")
	}
	if err != nil {
		return current, nil, err
	}
	changes = value.NewDict()
	if a.Passphrase != "" && !current.Encrypted {
		changes.Set("passphrase", true)
	}
	if algorithm, size := certs.Describe(current.Public()); algorithm != a.Algorithm {
		changes.Set("algo", a.Algorithm)
	} else if size != bits {
		changes.Set("keysize", bits)
	}
	if current.Encoding != a.Encoding {
		changes.Set("encoding", string(a.Encoding))
	}
	return current, changes, nil
}

func x509Key(ctx context.Context, e *Env, a x509KeyArgs) (state.Result, error) {
	file, rest := newX509File(a.Name, a.Arguments)
	if !value.Truth(file.arguments.Get("mode")) {
		file.arguments.Set("mode", "0400")
	}
	current, changes, err := a.inspect(file)
	if err = cmp.Or(refuseUnknown(rest), err); err != nil {
		return state.Result{}, err
	}
	return file.carryOut(ctx, e, x509Plan{noun: "private key", changes: changes, make: func() (string, error) {
		if onlyAmong(changes, "encoding", "passphrase") {
			return a.Encode(current.Signer)
		}
		key, err := a.Generate()
		if err != nil {
			return "", err
		}
		return a.Encode(key)
	}})
}

type x509CertificateArgs struct {
	named
	DaysRemaining float64 `arg:"days_remaining" default:"90" doc:"Renew it when fewer days are left."`
	certs.Authority
	Encoding  certs.Encoding `arg:"encoding" default:"pem" doc:"pem or der."`
	Append    []string       `arg:"append_certs" doc:"Certificates to put after it in the file."`
	Arguments *value.Dict    `arg:"**kwargs" doc:"signing_private_key and signing_cert; private_key, public_key or csr; days_valid (365), digest and serial_number; subject, or parts such as CN; extensions such as subjectAltName; and arguments of file.managed."`
}

// inspect returns the certificate in the file, if it can be read, and how it differs.
func (a x509CertificateArgs) inspect(
	ctx context.Context, e *Env, arguments *value.Dict,
) (*x509.Certificate, *value.Dict, error) {
	chain, encoding, err := certs.LoadChain(a.Name)
	if isUnreadable(err) {
		return nil, value.NewDict("replaced", a.Name), nil
	} else if err != nil {
		return nil, nil, err
	}
	appended, err := certs.Appended(a.Append)
	if err != nil {
		return nil, nil, err
	}
	draft, err := a.Draft(ctx, e.Env, arguments)
	if err != nil {
		return nil, nil, err
	}
	changes := draft.Changes(chain[0])
	if encoding != a.Encoding {
		changes.Set("encoding", string(a.Encoding))
	}
	if chain[0].NotAfter.Before(certs.AfterDays(time.Now(), a.DaysRemaining)) {
		changes.Set("expiration", true)
	}
	if !slices.EqualFunc(chain[1:], appended, (*x509.Certificate).Equal) {
		changes.Set("additional_certs", true)
	}
	return chain[0], changes, nil
}

func x509Certificate(ctx context.Context, e *Env, a x509CertificateArgs) (state.Result, error) {
	file, rest := newX509File(a.Name, a.Arguments)
	arguments, unknown := certs.Normalize(rest)
	var certificate *x509.Certificate
	changes := value.NewDict("created", a.Name)
	if file.present() {
		var err error
		if certificate, changes, err = a.inspect(ctx, e, arguments); err != nil {
			return state.Result{}, err
		}
	}
	return file.carryOut(ctx, e, x509Plan{"certificate", changes, unknown, func() (string, error) {
		appended, err := certs.Appended(a.Append)
		if err == nil && !onlyAmong(changes, "encoding", "additional_certs") {
			certificate, err = a.Issue(ctx, e.Env, arguments)
		}
		if err != nil {
			return "", err
		}
		return certs.EncodeChain(a.Encoding, append([]*x509.Certificate{certificate}, appended...)...)
	}})
}

func x509Request(ctx context.Context, e *Env, a struct {
	named
	Key       string         `arg:"private_key,required"`
	Encoding  certs.Encoding `arg:"encoding" default:"pem" doc:"pem or der."`
	Arguments *value.Dict    `arg:"**kwargs" doc:"private_key_passphrase and digest; subject, or parts such as CN; extensions such as subjectAltName; and arguments of file.managed."`
}) (state.Result, error) {
	file, rest := newX509File(a.Name, a.Arguments)
	arguments, unknown := certs.Normalize(rest)
	arguments.Set("private_key", a.Key)
	changes := value.NewDict("created", a.Name)
	if file.present() {
		draft, err := certs.NewRequestDraft(arguments)
		current, encoding, loadErr := certs.LoadRequest(a.Name)
		if isUnreadable(loadErr) {
			changes = value.NewDict("replaced", a.Name)
		} else if err = cmp.Or(loadErr, err); err != nil {
			return state.Result{}, err
		} else if changes = draft.Changes(current); encoding != a.Encoding {
			changes.Set("encoding", string(a.Encoding))
		}
	}
	return file.carryOut(ctx, e, x509Plan{"certificate signing request", changes, unknown, func() (string, error) {
		draft, err := certs.NewRequestDraft(arguments)
		if err != nil {
			return "", err
		}
		raw, err := draft.Sign()
		if err != nil {
			return "", err
		}
		return certs.EncodeRequest(a.Encoding, raw)
	}})
}
