package mysql

import (
	"bytes"
	"crypto/sha256"
	"strconv"
)

// matchesSHA2 checks a password against a hash of caching_sha2_password: $A$, the rounds in thousands, $,
// 20 bytes of salt, and a digest of SHA-crypt. Libraries for SHA-crypt cut the salt to 16 bytes.
func matchesSHA2(stored, password string) bool {
	const saltStart, saltEnd, length = 7, 27, 70
	if len(stored) != length || stored[:3] != "$A$" {
		return false
	}
	thousands, err := strconv.ParseUint(stored[3:6], 16, 12)
	salt, digest := stored[saltStart:saltEnd], stored[saltEnd:]
	return err == nil && shaCrypt([]byte(password), []byte(salt), int(thousands)*1000) == digest
}

// shaCrypt returns the digest of "Unix crypt using SHA-256", in its own base64.
func shaCrypt(password, salt []byte, rounds int) string {
	sum := func(parts ...[]byte) []byte {
		digest := sha256.Sum256(bytes.Join(parts, nil))
		return digest[:]
	}
	stretch := func(digest []byte, length int) []byte { return bytes.Repeat(digest, length/len(digest)+1)[:length] }
	choose := func(first bool, a, b []byte) []byte {
		if first {
			return a
		}
		return b
	}
	alternate := sum(password, salt, password)
	start := [][]byte{password, salt, stretch(alternate, len(password))}
	for bits := len(password); bits > 0; bits >>= 1 {
		start = append(start, choose(bits&1 == 1, alternate, password))
	}
	digest := sum(start...)
	p := stretch(sum(bytes.Repeat(password, len(password))), len(password))
	s := stretch(sum(bytes.Repeat(salt, 16+int(digest[0]))), len(salt))
	for i := range rounds {
		odd := i%2 == 1
		digest = sum(choose(odd, p, digest), choose(i%3 != 0, s, nil), choose(i%7 != 0, p, nil), choose(odd, digest, p))
	}
	const alphabet = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	var text []byte
	encode := func(group, digits int) {
		for ; digits > 0; digits, group = digits-1, group>>6 {
			text = append(text, alphabet[group&63])
		}
	}
	for i := range 10 { // the bytes go in threes: 0, 10, 20; then 21, 1, 11; and so on
		at := i * 21
		encode(int(digest[at%30])<<16|int(digest[(at+10)%30])<<8|int(digest[(at+20)%30]), 4)
	}
	encode(int(digest[31])<<8|int(digest[30]), 3)
	return string(text)
}
