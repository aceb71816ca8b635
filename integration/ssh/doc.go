// Package ssh tests salt-ssh against OpenSSH's sshd, which each test starts on a loopback address.
//
// As root, sshd runs in a mount namespace with accounts, sudoers and a /var/tmp
// of its own, so the machine's stay as they are. Elsewhere it serves only the
// current user, and the tests that need more skip.
//
// testdata/salt.json holds what Salt's salt-ssh printed. To record it again:
//
//	SALT_BINS=/opt/3008/bin go test ./integration/ssh -run AsSalt -record
package ssh
