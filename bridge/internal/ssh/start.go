package ssh

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/protocol/sshrpc"
	"github.com/natron-salt/natron/internal/python/shlex"
)

// startScript runs the minion from the private folder $1, after taking an upload if
// it is not there. $0 is the run's word, and $2 is set if the folder is this run's alone.
// It is one line with no ! or backslash, so that it passes through any login shell.
const startScript = `d=$1; once=$2; o=$PWD; t=; ` +
	`say() { printf "%s" "` + sshrpc.MarkPrefix + `$0 $1;"; }; ` +
	`fail() { [ -z "$t" ] || rm -f "$t"; ` +
	`[ -z "$once" ] || { cd "$o"; rmdir "$d" 2>/dev/null; }; say "fault $1"; exit 1; }; ` +
	`trap "fail interrupted" HUP INT TERM PIPE; ` +
	`say "system $(uname -sm)"; read -r name hash size || exit 1; ` +
	`[ -d "$d" ] || mkdir -p -m 700 "$d" || [ -d "$d" ] || fail folder; ` +
	`if [ -h "$d" ]; then fail foreign; fi; [ -O "$d" ] || fail foreign; ` +
	`cd "$d" || fail folder; [ -O . ] || fail foreign; ` +
	`if [ -x "$name" ] && [ -O "$name" ]; then :; else ` +
	`t=./` + sshrpc.UploadPrefix + `$0; say upload; ` +
	`head -c "$size" > "$t" && chmod 700 "$t" || fail write; [ -x "$t" ] || fail noexec; ` +
	`"$t" ` + sshrpc.Word + ` check "$hash" "$name" || fail "check $?"; fi; ` +
	`exec "./$name" ` + sshrpc.Word + ` serve "$0" "$o" "$once"`

// maxNoise bounds what a profile may print, and keptNoise what an error shows of it.
const maxNoise, keptNoise = 16 << 20, 2048

// fault is what keeps the minion from starting.
type fault struct {
	text    string
	retcode int
}

// starter takes a session from its start to the minion's first frame.
type starter struct {
	*hostJob
	in   io.Writer
	out  *bufio.Reader
	word string
	// folder is where the minion runs from, and keptFolder where it stays between jobs.
	folder, keptFolder string
	noise              []byte
}

func (v *hostJob) newStarter() *starter {
	s := &starter{hostJob: v, word: rand.Text()}
	user := v.host.User
	if v.host.Sudo {
		user = cmp.Or(v.host.SudoUser, "root")
	}
	user = strings.Map(func(c rune) rune {
		if c == '-' || c == '.' || c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' {
			return c
		}
		return '_'
	}, user)
	dir := cmp.Or(v.host.ThinDir, "/var/tmp")
	s.keptFolder = path.Join(dir, ".natron-ssh-"+user)
	if !path.IsAbs(dir) {
		s.keptFolder = "./" + strings.TrimPrefix(s.keptFolder, "~/")
	}
	s.folder = s.keptFolder
	if s.wipes() {
		s.folder += "-" + s.word[:12]
	}
	return s
}

func (s *starter) wipes() bool { return s.Config.SSHWipe || s.Config.RandThinDir }

func (s *starter) sudoPassword() string { return cmp.Or(s.host.SudoPassword, s.host.Password) }

// command joins standard error to standard output, as a terminal would.
func (s *starter) command() string {
	sudo, once := "", ""
	if s.host.Sudo {
		sudo = "sudo -n "
		if s.sudoPassword() != "" {
			sudo = `sudo -S -p "` + sshrpc.MarkPrefix + `$0 password;" `
		}
		if s.host.SudoUser != "" {
			sudo += "-u " + shlex.Quote(s.host.SudoUser) + " "
		}
	}
	if s.wipes() {
		once = "once"
	}
	words := []string{
		"/bin/sh", "-c", "exec " + sudo + `/bin/sh -c "$1" "$0" "$2" "$3" 2>&1`, s.word, startScript, s.folder, once,
	}
	for i, word := range words {
		words[i] = shlex.Quote(word)
	}
	return strings.Join(words, " ")
}

// next returns the next marked message. What came before it is in noise.
func (s *starter) next() (string, error) {
	mark := []byte(sshrpc.Mark(s.word))
	s.noise = nil
	for total := 0; total < maxNoise; {
		piece, err := s.out.ReadSlice(';')
		total += len(piece)
		s.noise = append(s.noise[max(0, len(s.noise)-keptNoise):], piece...)
		if before, message, ok := bytes.Cut(s.noise, mark); ok && err == nil {
			s.noise = before
			return string(message[:len(message)-1]), nil
		} else if err != nil && err != bufio.ErrBufferFull { //nolint:errorlint // ReadSlice does not wrap it
			return "", err
		}
	}
	return "", fmt.Errorf("the login printed more than %d MB", maxNoise>>20)
}

func (s *starter) faultf(retcode int, format string, args ...any) *fault {
	text := fmt.Sprintf(format, args...)
	if noise := strings.TrimSpace(string(s.noise[max(0, len(s.noise)-keptNoise):])); noise != "" {
		text += "\nThe host said: " + noise
	}
	return &fault{text, retcode}
}

// start returns nil once the minion is ready. abort ends the session.
func (s *starter) start(ctx context.Context, abort func()) *fault {
	var late atomic.Bool
	limit := time.AfterFunc(s.host.Timeout(), func() {
		late.Store(true)
		abort()
	})
	defer limit.Stop()
	var pushed *Binary
	for asked := false; ; {
		message, err := s.next()
		switch verb, rest, _ := strings.Cut(message, " "); {
		case late.Load():
			return s.faultf(retcodeSSH, "The login gave no shell within %s: see whether a profile waits for input, "+
				"or raise timeout.", s.host.Timeout())
		case err != nil && pushed == nil && s.host.Sudo:
			return s.sudoFault()
		case err != nil && pushed == nil:
			return s.faultf(retcodeSSH, "The login gave no POSIX shell (%v), so the job did not run.", err)
		case err != nil:
			return s.faultf(RetcodeUpload, "The minion in %s did not start, so the job did not run.", s.folder)
		case verb == "password" && asked:
			return s.faultf(retcodeUnanswered,
				"sudo refused the password of %s: give the right one as passwd or sudo_passwd.", s.host.User)
		case verb == "password":
			asked = true
			fmt.Fprintln(s.in, s.sudoPassword())
		case verb == "system" && pushed == nil:
			limit.Stop() // a build or an upload may take longer, and keepalive watches the connection
			if pushed, err = s.Binaries.For(ctx, rest); err != nil {
				return &fault{err.Error(), RetcodeNoBinary}
			}
			fmt.Fprintf(s.in, "%s%s %s %d\n", sshrpc.BinaryPrefix, pushed.Hash[:32], pushed.Hash, pushed.Size)
		case verb == "upload" && pushed != nil:
			file, err := os.Open(pushed.Path)
			if err != nil {
				return &fault{err.Error(), RetcodeUpload}
			}
			s.Log.Info(s.host.ID + ": uploading " + pushed.Path)
			go func() { // a full disk is told while this still writes
				defer file.Close()
				if _, err := io.CopyN(s.in, file, pushed.Size); err != nil {
					abort() // what the host has said can still be read
				}
			}()
		case verb == "fault":
			return s.scriptFault(rest, pushed)
		case message == sshrpc.Ready:
			return nil
		default:
			return s.faultf(RetcodeNoBinary,
				"The minion said %.40q, which this salt-ssh does not know: use a natron-minion of the same release.",
				message)
		}
	}
}

func (s *starter) sudoFault() *fault {
	switch said := string(s.noise); {
	case strings.Contains(said, "password is required"):
		return s.faultf(retcodeUnanswered,
			"Sudo password is required but not provided: give passwd or --askpass, or allow %s NOPASSWD in sudoers.",
			s.host.User)
	case strings.Contains(said, "must have a tty"):
		return s.faultf(1, "sudo needs a terminal on this host: set tty: True in the roster.")
	}
	return s.faultf(1, "sudo gave %s no shell, so the job did not run.", s.host.User)
}

func (s *starter) scriptFault(kind string, pushed *Binary) *fault {
	switch {
	case kind == "folder":
		return s.faultf(RetcodeNoFolder,
			"Cannot make or enter %s: set thin_dir to a folder that this user can write to.", s.folder)
	case kind == "foreign":
		return s.faultf(RetcodeNoFolder,
			"%s is a link or belongs to another user, so it is not private: remove it, or set thin_dir.", s.folder)
	case kind == "write" && pushed != nil:
		return s.faultf(RetcodeUpload, "Cannot write the minion's %d MB to %s: free some space, or set thin_dir.",
			pushed.Size>>20+1, s.folder)
	case kind == "noexec":
		return s.faultf(RetcodeUpload,
			"Programs cannot run from %s, which is mounted noexec: set thin_dir to another folder.", s.folder)
	case kind == "check 1":
		return s.faultf(RetcodeChecksum, "The upload to %s was damaged, and has been removed: try again.", s.folder)
	case strings.HasPrefix(kind, "check") && pushed != nil:
		return s.faultf(RetcodeUpload,
			"The uploaded %s does not run from %s (status%s): see whether that folder is mounted noexec, "+
				"and whether the binary was built with CGO_ENABLED=0 for this host.",
			pushed.Path, s.folder, strings.TrimPrefix(kind, "check"))
	}
	return s.faultf(RetcodeUpload, "The start of the minion was interrupted, so the job did not run.")
}
