package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/usersocket"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// loginFlags are Salt's flags for logging in through external_auth.
type loginFlags struct {
	kind, user, password string
	keep                 bool
}

func (s *session) addLoginFlags() { s.addLoginFlagsAs("a") }

func (s *session) addLoginFlagsAs(shorthand string) {
	s.Flags.StringVarP(&s.login.kind, "auth", shorthand, "", "log in with this `kind` of external_auth, such as pam or ldap")
	s.Flags.BoolVarP(&s.login.keep, "make-token", "T", false, "keep a token, so that later commands ask for no password")
	s.Flags.StringVar(&s.login.user, "username", "", "`name` to log in with; it is asked for otherwise")
	s.Flags.StringVar(&s.login.password, "password", "", "its `password`, which ps then shows: rather type it, or pipe it in")
	s.Alias("auth", "eauth", "external-auth")
}

// connect gives root and the master's user the bus itself. Everyone else, and whoever logs in, gets the users' socket.
func (s *session) connect(ctx context.Context) (err error) {
	if s.login.kind == "" && (s.login.keep || s.login.user != "" || s.login.password != "") {
		return errors.New("-T, --username and --password need --auth with the kind of login, such as pam")
	}
	if s.login.kind == "" && !errors.Is(unix.Faccessat(unix.AT_FDCWD, filepath.Join(s.cfg.SockDir, rpc.SocketName), unix.W_OK, unix.AT_EACCESS), os.ErrPermission) {
		s.conn, err = rpc.Dial(s.cfg.SockDir)
		return err
	}
	return s.connectAsUser(ctx)
}

func (s *session) connectAsUser(ctx context.Context) (err error) {
	if s.conn, err = usersocket.DialUser(s.cfg.SockDir); err != nil {
		return err
	}
	if err = s.greet(ctx); err != nil {
		s.conn.Close()
	}
	return err
}

// greet offers a token that was kept, or else a password, or else nothing, which leaves the socket's word.
func (s *session) greet(ctx context.Context) error {
	path := s.tokenFile()
	if token, _ := os.ReadFile(path); len(token) > 0 && !s.login.keep && s.login.password == "" {
		admission, err := usersocket.Greet.Call(ctx, s.conn, subject.Credentials{Token: strings.TrimSpace(string(token))})
		is := admission.Caller
		switch {
		case err != nil:
			return err
		case admission.Denial.Reason != "":
			s.note("the token in %s has expired or was revoked, so it is removed", path)
			_ = os.Remove(path) // if it stays, so does the note
		case (s.login.kind == "" || s.login.kind == is.Login) && (s.login.user == "" || s.login.user == is.User):
			return nil
		}
	}
	given := subject.Credentials{Login: s.login.kind, User: s.login.user, Password: s.login.password, Keep: s.login.keep}
	if given.Login != "" {
		if err := s.askFor(&given); err != nil {
			return err
		}
		s.login.user, s.login.password = given.User, given.Password // for reconnect
	}
	admission, err := usersocket.Greet.Call(ctx, s.conn, given)
	switch {
	case err != nil:
		return err
	case admission.Denial.Reason != "":
		return fmt.Errorf("Authentication error occurred: %s", admission.Denial.Reason)
	case given.Keep:
		if err := atomicfile.Write(path, []byte(admission.Secret), 0o600); err != nil {
			return fmt.Errorf("cannot keep the token: %w; set token_file", err)
		}
	}
	return nil
}

func (s *session) tokenFile() string {
	home, _ := os.UserHomeDir()
	if rest, ok := strings.CutPrefix(s.cfg.TokenFile, "~/"); ok {
		return filepath.Join(home, rest)
	} else if s.cfg.TokenFile != "" {
		return s.cfg.TokenFile
	}
	if dir, err := os.UserConfigDir(); err == nil {
		if info, err := os.Stat(filepath.Join(dir, "salt")); err == nil && info.IsDir() {
			home = filepath.Join(dir, "salt")
		}
	}
	return filepath.Join(home, "salt_token")
}

// askFor asks for what the flags have not given. The questions go to standard error, so that the output still parses.
func (s *session) askFor(given *subject.Credentials) (err error) {
	if given.User == "" {
		fmt.Fprint(s.Err, "username: ")
		if given.User, err = readLine(s.In); err != nil {
			return err
		}
		if me, err := user.Current(); err == nil && given.User == "" {
			given.User = me.Username
		}
	}
	if given.Password != "" {
		return nil
	}
	fmt.Fprint(s.Err, "password: ")
	defer fmt.Fprintln(s.Err)
	if file, ok := s.In.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		typed, err := term.ReadPassword(int(file.Fd()))
		given.Password = string(typed)
		return err
	}
	given.Password, err = readLine(s.In)
	return err
}

// readLine reads no further than the line, since a later question may need the rest.
func readLine(in io.Reader) (string, error) {
	const maxLine = 8192
	var line []byte
	for b := [1]byte{}; len(line) < maxLine; line = append(line, b[0]) {
		n, _ := io.ReadFull(in, b[:]) // whatever ends the input ends the line
		if n == 0 && len(line) == 0 {
			return "", errors.New("there is no answer on standard input: type or pipe in the name and the password, one a line")
		}
		if n == 0 || b[0] == '\n' {
			break
		}
	}
	return strings.TrimSuffix(string(line), "\r"), nil
}
