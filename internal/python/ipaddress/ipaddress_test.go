package ipaddress

import (
	"net/netip"
	"testing"
)

func TestIsPrivate(t *testing.T) {
	for text, want := range map[string]bool{
		"192.0.2.1": true, "198.18.0.1": true, "::ffff:10.0.0.1": true, "fe80::1%eth0": true,
		"100.64.0.1": false, "192.0.0.9": false, "2001:3::1": false, "9.9.9.9": false,
	} {
		if got := IsPrivate(netip.MustParseAddr(text)); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func TestParseInterface(t *testing.T) {
	for text, want := range map[string]string{
		"10.1.2.3": "10.1.2.3/32", "10.1.2.3/08": "10.1.2.3/8", "::1/64": "::1/64",
		"10.1.2.3/255.255.0.0": "10.1.2.3/16", "10.1.2.3/0.0.0.255": "10.1.2.3/24",
		"10.1.2.3/255.0.255.0": "", "10.1.2.3/33": "", "10.1.2.3/+8": "", "10.1.2.3/": "", "::1/255.0.0.0": "",
	} {
		if got, ok := ParseInterface(text); ok != (want != "") || ok && got.String() != want {
			t.Errorf("%s: got %s, %v; want %q", text, got, ok, want)
		}
	}
}
