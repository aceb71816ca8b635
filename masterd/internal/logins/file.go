package logins

import (
	"bufio"
	"context"
	"crypto"
	"encoding/hex"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/tg123/go-htpasswd"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// passwordFile is a file with a user on each line. It is read at each login, so an edit needs no restart.
type passwordFile struct {
	path, separator          string
	userField, passwordField int // from 0
	realm                    string
	matches                  func(stored string, a attempt) (bool, error)
}

func digest(hash crypto.Hash, text string) string {
	h := hash.New()
	h.Write([]byte(text))
	return hex.EncodeToString(h.Sum(nil))
}

func (s *Service) newFile(settings *value.Dict) (checker, error) {
	wrong := func(format string, args ...any) (checker, error) {
		return nil, s.cfg.Errorf("external_auth:file", format, args...)
	}
	f := passwordFile{path: take(settings, "filename", ""), separator: take(settings, "field_separator", ":")}
	kind := take(settings, "filetype", "text")
	hashName := take(settings, "hashtype", "plaintext")
	realm := take(settings, "realm", "")
	user, _ := strconv.Atoi(take(settings, "username_field", "1"))
	password, _ := strconv.Atoi(take(settings, "password_field", "2"))
	switch {
	case f.path == "":
		return wrong("needs ^filename")
	case user < 1 || password < 1 || user == password || f.separator == "":
		return wrong(
			"needs a ^field_separator, and two different numbers from 1 on for ^username_field and ^password_field")
	case kind == "text" && hashName == "plaintext":
		f.userField, f.passwordField = user-1, password-1
		f.matches = func(stored string, a attempt) (bool, error) { return same(stored, a.password), nil }
	case kind == "text":
		hash, err := wire.HashNamed(hashName)
		if err != nil {
			return wrong("has a wrong ^hashtype: %v", err)
		}
		f.userField, f.passwordField = user-1, password-1
		f.matches = func(stored string, a attempt) (bool, error) { return same(stored, digest(hash, a.password)), nil }
	case kind == "htpasswd":
		f.separator = ":"
		f.passwordField = 1
		f.matches = matchesHtpasswd
	case kind == "htdigest" && realm != "":
		f.separator = ":"
		f.passwordField = 2
		f.realm = realm
		f.matches = func(stored string, a attempt) (bool, error) {
			return same(stored, digest(crypto.MD5, a.user+":"+realm+":"+a.password)), nil
		}
	default:
		return wrong("needs a ^filetype of text, htpasswd, or htdigest with a ^realm")
	}
	if _, err := os.Stat(f.path); err != nil {
		s.log.Warn("the file login will fail until its ^filename can be read", "error", err)
	}
	return f.check, nil
}

func (f passwordFile) check(_ context.Context, a attempt) (identity, error) {
	file, err := os.Open(f.path)
	if err != nil {
		return identity{}, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file) // a line may have 64 KiB
	for number := 1; lines.Scan(); number++ {
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		fields := strings.Split(line, f.separator)
		if strings.HasPrefix(line, "#") || len(fields) <= f.userField || fields[f.userField] != a.user {
			continue
		}
		if len(fields) <= f.passwordField {
			return identity{}, fmt.Errorf("%s:%d has no field %d for the password", f.path, number, f.passwordField+1)
		}
		if f.realm != "" && fields[1] != f.realm {
			continue
		}
		right, err := f.matches(fields[f.passwordField], a)
		if err != nil {
			return identity{}, fmt.Errorf("%s:%d: %w", f.path, number, err)
		}
		return verdict(right)
	}
	if err := lines.Err(); err != nil {
		return identity{}, fmt.Errorf("%s: %w", f.path, err)
	}
	return verdict(false)
}

// matchesHtpasswd takes no plain text: a hash of an unknown kind would then be its own password.
func matchesHtpasswd(stored string, a attempt) (bool, error) {
	for _, parse := range []htpasswd.PasswdParser{
		htpasswd.AcceptBcrypt, htpasswd.AcceptMd5, htpasswd.AcceptCryptSha, htpasswd.AcceptSha, htpasswd.AcceptSsha,
	} {
		if hash, err := parse(stored); err == nil && hash != nil { // the error would quote the hash
			return hash.MatchesPassword(a.password), nil
		}
	}
	return false, fmt.Errorf("the password of %s is damaged, plain text or DES: set it again with `htpasswd -B`",
		a.user)
}
