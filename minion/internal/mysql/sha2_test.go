package mysql

import (
	"encoding/hex"
	"testing"
)

func TestSHA2(t *testing.T) {
	// As MySQL 9.6 stored them.
	for password, stored := range map[string]string{
		"secret": "244124303041245234587205713E5B2340692568197736526B403F38327971333767514B48527A673479643768504D30784945794D6A587953764A432F653663445654722F31",
		"a password that is longer than one digest of 32 bytes": "244124303041244F690A273762623A2D3B7109686A597E6D79155A7A34534A6151792E514A4958476E334B5243307375785975564C30783530464D364B55484C7A49685A3043",
	} {
		raw, _ := hex.DecodeString(stored)
		if !matchesSHA2(string(raw), password) || matchesSHA2(string(raw), password+"x") {
			t.Errorf("wrong verdict on %q", password)
		}
	}
}
