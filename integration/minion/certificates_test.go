package minion

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const signingPolicies = `
x509_signing_policies:
  web: [minions: web*, signing_private_key: DIR/ca.key, signing_cert: DIR/ca.crt, O: Shop, authorityKeyIdentifier: keyid]
  db: [minions: db*, signing_private_key: DIR/ca.key, signing_cert: DIR/ca.crt]
`

var certificateStates = map[string]string{
	"states/ca.sls": `
{{ grains.dir }}/ca.key: {x509.private_key_managed: [algo: ec]}
{{ grains.dir }}/ca.crt:
  x509.certificate_managed: [signing_private_key: {{ grains.dir }}/ca.key, CN: CA, basicConstraints: "critical, CA:true"]`,
	"states/web.sls": `
{{ grains.dir }}/web.key: {x509.private_key_managed: [algo: ec]}
{{ grains.dir }}/{{ pillar.policy }}.crt:
  x509.certificate_managed:
    - ca_server: ca
    - signing_policy: {{ pillar.policy }}
    - private_key: {{ grains.dir }}/web.key
    - CN: web1
    - subjectAltName: DNS:web1.example.test
    - copypath: {{ grains.dir }}/stolen`,
}

func TestCertificateFromAnotherMinion(t *testing.T) {
	t.Parallel()
	t.Run("natron", func(t *testing.T) { signRemotely(t, native(t), native(t)) })
	t.Run("salt signs", func(t *testing.T) { signRemotely(t, harness.Newest(t), native(t)) })
	t.Run("salt asks", func(t *testing.T) { signRemotely(t, native(t), harness.Newest(t)) })
}

func signRemotely(t *testing.T, signer, asker harness.Programs) {
	m := newMaster(t, "peer: {'.*': [x509.sign_remote_certificate]}")
	harness.Write(t, m.Dir, certificateStates)
	m.Start()
	ca, web := harness.NewMinion(t, signer, "ca", "", m), harness.NewMinion(t, asker, "web1", "", m)
	if policies := strings.ReplaceAll(signingPolicies, "DIR", ca.Dir); signer.Name == "natron" {
		harness.Write(t, m.Dir, map[string]string{
			"pillar/top.sls": "base: {ca: [policies]}", "pillar/policies.sls": policies,
		})
	} else {
		ca.Configure("policies", policies) // Salt 3008.2 cannot sign under a policy from the pillar
	}
	for _, minion := range []*harness.Node{ca, web} {
		minion.Configure("dir", "features: {x509_v2: true}\ngrains: {dir: "+minion.Dir+"}")
		minion.Start()
	}
	m.AwaitPing("ca", "web1")
	m.Run("salt", "ca", "state.apply", "ca").Want(0)
	// The folder of copypath does not exist, so this fails if the signer heeds a path from the other minion.
	m.Run("salt", "web1", "state.apply", "web", "pillar={policy: web}").Want(0, "The certificate has been created")
	m.Run("salt", "web1", "state.apply", "web", "pillar={policy: web}").Want(0,
		"The certificate is in the correct state")
	m.Run("salt", "web1", "x509.read_certificate", web.Path("web.crt")).Want(0,
		"CN=web1,O=Shop", "DNS:web1.example.test")
	m.Run("salt", "web1", "x509.verify_signature", web.Path("web.crt"), ca.Path("ca.crt")).Want(0, "True")
	m.Run("salt", "web1", "state.apply", "web", "pillar={policy: db}").Want(1,
		"minion not permitted to use specified signing policy")
}
