package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// remoteTimeout is how many seconds another minion has to sign.
const remoteTimeout = 60

// Authority says who signs a certificate, and under which rules.
type Authority struct {
	Server string `arg:"ca_server" doc:"The minion that signs. The master's peer option must allow x509.sign_remote_certificate."`
	Policy string `arg:"signing_policy" doc:"An entry of x509_signing_policies there, whose settings beat the arguments."`
}

// localPolicy returns an entry of x509_signing_policies, from the pillar or else the options.
func localPolicy(ctx context.Context, e *env.Env, name string) (*value.Dict, error) {
	if name == "" {
		return value.NewDict(), nil
	}
	policy := e.Pillar().Dict("x509_signing_policies").Get(name)
	if !value.Truth(policy) {
		all, err := e.Call(ctx, "config.get", []any{"x509_signing_policies"}, nil)
		policies, _ := all.(*value.Dict)
		if policy = policies.Get(name); err != nil {
			return nil, err
		}
	}
	if !value.Truth(policy) {
		return nil, fmt.Errorf(
			"signing_policy must be specified and defined on signing minion: x509_signing_policies has no %s", name)
	}
	normal, _ := Normalize(env.Flatten(policy).Copy())
	return normal, nil
}

// remotePolicies holds what other minions have told this job, by Authority.
type remotePolicies struct{ sync.Map }

func (a Authority) policy(ctx context.Context, e *env.Env) (*value.Dict, error) {
	if a.Server == "" {
		return localPolicy(ctx, e, a.Policy)
	}
	known := env.Memo[remotePolicies](e)
	if policy, ok := known.Load(a); ok {
		return policy.(*value.Dict).Copy(), nil
	}
	answer, err := a.ask(ctx, e, value.NewDict(), true)
	if err != nil {
		return nil, err
	}
	given, _ := answer.(*value.Dict)
	policy, _ := Normalize(given)
	known.Store(a, policy.Copy())
	return policy, nil
}

// ask calls x509.sign_remote_certificate on the other minion, which may run Salt.
func (a Authority) ask(ctx context.Context, e *env.Env, arguments *value.Dict, policyOnly bool) (any, error) {
	if a.Policy == "" {
		return nil, function.Invalid(
			"signing_policy must be specified to request a certificate from a remote ca_server")
	}
	result, err := e.Call(ctx, "publish.publish", []any{
		a.Server, "x509.sign_remote_certificate", value.NewList(a.Policy, arguments, policyOnly),
	},
		value.NewDict("timeout", remoteTimeout))
	returns, _ := result.(*value.Dict)
	if err != nil {
		return nil, err
	} else if returns.Len() == 0 {
		return nil, errors.New(
			"ca_server did not respond. Salt master must permit peers to call the sign_remote_certificate function.")
	}
	id, reply := returns.At(0)
	var problems []string
	if answer := returns.Dict(id); !answer.Has("data") {
		return nil, fmt.Errorf("Received invalid return value from ca_server: %.200s", value.Str(reply))
	} else if _ = function.Convert(answer.Get("errors"), &problems); len(problems) > 0 {
		return nil, errors.New("ca_server reported errors:\n" + strings.Join(problems, "\n"))
	}
	return returns.Dict(id).Get("data"), nil
}

// underPolicy returns the arguments with a policy's settings on top.
func underPolicy(arguments, policy *value.Dict) *value.Dict {
	merged := arguments.Clone()
	if slices.ContainsFunc(attributes, func(a attribute) bool { return policy.Has(a.name) }) {
		merged.Delete("subject") // it would beat those attributes
	}
	own := merged.Get("subject")
	merged.Update(policy)
	ownParts, ownIsList := value.Items(own)
	if parts, isList := value.Items(policy.Get("subject")); isList && ownIsList {
		merged.Set("subject", value.NewList(slices.Concat(parts, ownParts)...))
	} else if ownDict, isDict := own.(*value.Dict); isDict && policy.Dict("subject") != nil {
		merged.Set("subject", ownDict.Clone())
		merged.Dict("subject").Update(policy.Dict("subject"))
	}
	return merged
}

// Draft returns the certificate that the authority would make of normalized arguments.
func (a Authority) Draft(ctx context.Context, e *env.Env, arguments *value.Dict) (*Draft, error) {
	policy, err := a.policy(ctx, e)
	if err != nil {
		return nil, err
	}
	return NewDraft(underPolicy(arguments, policy), a.Server != "")
}

// contentOnly returns the arguments that may pass between minions.
func contentOnly(arguments *value.Dict) *value.Dict {
	kept := value.NewDict()
	for key, v := range arguments.All() {
		if isContent(value.Str(key)) && v != nil {
			kept.Set(key, v)
		}
	}
	return kept
}

// Issue has a certificate signed. Only the public key goes to another minion.
func (a Authority) Issue(ctx context.Context, e *env.Env, arguments *value.Dict) (*x509.Certificate, error) {
	if a.Server == "" {
		draft, err := a.Draft(ctx, e, arguments)
		if err != nil {
			return nil, err
		}
		return draft.Sign()
	}
	s, _, err := readSettings(arguments)
	if err != nil {
		return nil, err
	}
	key, request, err := s.subjectKey()
	if err != nil {
		return nil, err
	} else if key == nil {
		return nil, function.Invalid("a certificate from ca_server needs public_key, private_key or csr")
	}
	sent := contentOnly(arguments)
	sent.Update(value.NewDict("public_key", publicPEM(key), "days_valid", s.Days))
	if request != nil {
		text, _ := EncodeRequest(PEM, request.Raw)
		sent.Set("csr", text)
	}
	answer, err := a.ask(ctx, e, sent, false)
	if err != nil {
		return nil, err
	}
	text, _ := value.Text(answer)
	chain, _, err := LoadChain(text)
	if err != nil || !sameKey(chain[0].PublicKey, key) {
		return nil, errors.New("ca_server did not return a certificate for this key")
	}
	return chain[0], nil
}

type signingRequest struct {
	Policy     string      `arg:"signing_policy,required"`
	Arguments  *value.Dict `arg:"kwargs,required"`
	PolicyOnly bool        `arg:"get_signing_policy_only"`
	Sender     string      `arg:"__pub_id"`
}

// signForPeer answers in the form that Salt's minions expect.
func signForPeer(ctx context.Context, e *env.Env, r signingRequest) (*value.Dict, error) {
	data, err := r.serve(ctx, e)
	if err != nil {
		return value.NewDict("data", nil, "errors", value.NewList(err.Error())), nil
	}
	return value.NewDict("data", data, "errors", value.NewList()), nil
}

func (r signingRequest) serve(ctx context.Context, e *env.Env) (any, error) {
	if r.Policy == "" {
		return nil, errors.New("signing_policy must be specified and defined on signing minion")
	}
	policy, err := localPolicy(ctx, e, r.Policy)
	if err != nil {
		return nil, err
	}
	if allowed, limited := policy.Delete("minions"); limited {
		if err := r.admit(ctx, e, value.Str(allowed)); err != nil {
			return nil, err
		}
	}
	if r.PolicyOnly {
		policy.Delete("signing_private_key")
		policy.Delete("signing_private_key_passphrase")
		chain, _, err := LoadChain(policy.Text("signing_cert"))
		if err != nil {
			return nil, fmt.Errorf("signing_cert: %w", err)
		}
		text, err := EncodeChain(PEM, chain[0])
		policy.Set("signing_cert", text)
		return policy, err
	}
	arguments, _ := Normalize(r.Arguments)
	arguments = contentOnly(arguments)
	for _, key := range []string{"public_key", "csr"} {
		if source, _ := value.Text(arguments.Get(key)); source != "" && !isInline(source) {
			return nil, fmt.Errorf("%s must be sent itself, in PEM or DER form", key)
		}
	}
	draft, err := NewDraft(underPolicy(arguments, policy), false)
	if err != nil {
		return nil, err
	}
	certificate, err := draft.Sign()
	if err != nil {
		return nil, err
	}
	return EncodeChain(PEM, certificate)
}

// admit fails unless the sender matches a glob or, as the master judges, a compound target.
func (r signingRequest) admit(ctx context.Context, e *env.Env, allowed string) error {
	if r.Sender == "" {
		return errors.New("minion sending this request could not be identified")
	}
	matches := fnmatch.Match(allowed, r.Sender)
	if strings.Contains(allowed, "@") {
		answer, err := e.Call(ctx, "publish.runner", []any{"match.compound_matches", value.NewList(allowed, r.Sender)},
			nil)
		verdict, _ := answer.(*value.Dict)
		if err != nil || !verdict.Has("res") {
			return errors.New("Could not check minion match for compound expression. " +
				"Is this minion allowed to run `match.compound_matches` on the master?")
		}
		matches = verdict.Get("res") == r.Sender
	}
	if !matches {
		return errors.New("minion not permitted to use specified signing policy")
	}
	return nil
}
