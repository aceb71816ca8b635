package modules

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

func gpgFunctions() []*env.Func {
	return []*env.Func{function.Define("gpg.verify", "Check the OpenPGP signatures of a text or a file.", gpgVerify)}
}

type verifyArgs struct {
	Text        string   `arg:"text" doc:"A signed text."`
	User        string   `arg:"user" doc:"Use this user's keys."`
	File        string   `arg:"filename" doc:"A file, in place of the text."`
	Home        string   `arg:"gnupghome" doc:"GnuPG's folder."`
	Signature   string   `arg:"signature" doc:"Path of a detached signature."`
	TrustModel  string   `arg:"trustmodel" doc:"As for gpg --trust-model."`
	SignedByAny []string `arg:"signed_by_any" doc:"Fingerprints, of which one must have signed."`
	SignedByAll []string `arg:"signed_by_all" doc:"Fingerprints that must all have signed."`
	Keyring     string   `arg:"keyring" doc:"The only keyring to use."`
}

// signer is the key behind one good signature.
type signer struct {
	Name        string `salt:"username"`
	KeyID       string `salt:"key_id"`
	Fingerprint string `salt:"fingerprint"`
	Trust       string `salt:"trust_level"`
}

func (a verifyArgs) command() command.Spec {
	// The log is kept apart from the status lines, since it quotes the input.
	words := []string{"gpg", "--batch", "--no-tty", "--no-auto-key-retrieve", "--status-fd", "1", "--logger-file", os.DevNull}
	if a.Home != "" {
		words = append(words, "--homedir", a.Home)
	}
	if a.Keyring != "" {
		words = append(words, "--no-default-keyring", "--keyring", a.Keyring)
	}
	if a.TrustModel != "" {
		words = append(words, "--trust-model", a.TrustModel)
	}
	words = append(words, "--verify", "--")
	if a.Signature != "" {
		words = append(words, a.Signature)
	}
	if a.Text != "" {
		return command.Spec{Args: append(words, "-"), Stdin: a.Text, User: a.User}
	}
	return command.Spec{Args: append(words, a.File), User: a.User}
}

// goodSigners reads gpg's status lines. A key that has expired or is revoked gets no GOODSIG.
func goodSigners(status string) (signers []signer) {
	trustNames := map[string]string{
		"TRUST_NEVER": "Never", "TRUST_MARGINAL": "Marginal", "TRUST_FULLY": "Fully", "TRUST_ULTIMATE": "Ultimate",
	}
	for report := range strings.SplitSeq(status, "[GNUPG:] NEWSIG") {
		s := signer{Trust: "Undefined"}
		for line := range strings.Lines(report) {
			switch words := strings.Fields(line); {
			case len(words) < 3 || words[0] != "[GNUPG:]":
			case words[1] == "GOODSIG":
				s.KeyID, s.Name = words[2], strings.Join(words[3:], " ")
			case words[1] == "VALIDSIG":
				s.Fingerprint = words[len(words)-1] // of the primary key
			case trustNames[words[1]] != "":
				s.Trust = trustNames[words[1]]
			}
		}
		if s.KeyID != "" && s.Fingerprint != "" {
			signers = append(signers, s)
		}
	}
	return signers
}

func gpgVerify(ctx context.Context, e *Env, a verifyArgs) (*value.Dict, error) {
	if a.Text == "" && a.File == "" {
		return nil, function.Invalid("filename or text must be passed.")
	}
	ran, err := e.Run(ctx, a.command())
	if err != nil {
		return nil, err
	}
	signers := goodSigners(ran.Stdout)
	if len(a.SignedByAny)+len(a.SignedByAll) > 0 {
		problem := a.missingSigner(signers)
		result := value.NewDict("res", problem == "", "message", problem, "signatures", value.Of(signers))
		if problem == "" {
			result.Set("message", "All required keys have provided a signature")
		}
		return result, nil
	}
	if len(signers) == 0 {
		return value.NewDict("res", false, "message", "The signature could not be verified."), nil
	}
	return value.NewDict("res", true, "username", signers[0].Name, "key_id", signers[0].KeyID,
		"trust_level", signers[0].Trust, "message", "The signature is verified."), nil
}

// missingSigner says who has not signed, or returns "".
func (a verifyArgs) missingSigner(signers []signer) string {
	hasSigned := func(fingerprint string) bool {
		fingerprint = strings.ToUpper(strings.ReplaceAll(fingerprint, " ", ""))
		return slices.ContainsFunc(signers, func(s signer) bool { return s.Fingerprint == fingerprint })
	}
	if len(a.SignedByAny) > 0 && !slices.ContainsFunc(a.SignedByAny, hasSigned) {
		return "None of the public keys listed in signed_by_any provided a valid signature"
	}
	for _, fingerprint := range a.SignedByAll {
		if !hasSigned(fingerprint) {
			return fmt.Sprintf("Public key %s has not provided a valid signature, but was listed in signed_by_all", fingerprint)
		}
	}
	return ""
}
