package ssh

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/natron-salt/natron/bridge/internal/ssh/login"
	"github.com/natron-salt/natron/bridge/internal/ssh/roster"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// maxRawOutput bounds each stream of a raw command.
	maxRawOutput = 32 << 20
	// stopGrace is how long a host has to end its work after an interrupt.
	stopGrace = 6 * time.Second
)

// hostJob is a job on one host, after the login.
type hostJob struct {
	*Job
	host   roster.Host
	target login.Target
	client *login.Client
}

// capture keeps the first maxRawOutput bytes.
type capture struct {
	mu   sync.Mutex
	text []byte
	cut  bool
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	capacity := min(len(p), maxRawOutput-len(c.text))
	c.text = append(c.text, p[:capacity]...)
	c.cut = c.cut || capacity < len(p)
	return len(p), nil
}

// after returns what follows the mark, or everything if the command never got that far.
func (c *capture) after(mark string) (text string, marked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, rest, ok := bytes.Cut(c.text, []byte(mark)); ok {
		return string(rest), true
	}
	return string(c.text), false
}

// session opens a session, on a terminal that changes no byte if tty is set.
func (v *hostJob) session(tty bool) (*ssh.Session, error) {
	session, err := v.client.Session()
	if err != nil {
		return nil, fmt.Errorf("the host gave no session: %w", err)
	} else if !tty {
		return session, nil
	}
	modes := ssh.TerminalModes{ssh.CS8: 1}
	for _, mode := range []uint8{
		ssh.ECHO, ssh.ECHONL, ssh.ICANON, ssh.ISIG, ssh.IEXTEN, ssh.OPOST, ssh.ONLCR, ssh.IXON, ssh.IXOFF, ssh.ICRNL,
		ssh.INLCR, ssh.IGNCR, ssh.ISTRIP, ssh.PARMRK, ssh.IMAXBEL,
	} {
		modes[mode] = 0
	}
	if err := session.RequestPty("dumb", 24, 80, modes); err != nil {
		session.Close()
		return nil, errors.New(
			"the host gave no terminal: remove tty from the roster, or set PermitTTY in its sshd_config")
	}
	return session, nil
}

// shell runs a command line in the login shell, and leaves out what the profile printed before it.
func (v *hostJob) shell(
	ctx context.Context, line, stdin string, tty bool,
) (stdout, stderr string, status int, err error) {
	session, err := v.session(tty)
	if err != nil {
		return "", "", 0, err
	}
	defer session.Close()
	mark := rand.Text() + ":"
	var out, errs capture
	session.Stdin = strings.NewReader(stdin)
	session.Stdout = &out
	session.Stderr = &errs
	marks := `printf "%s%s:" "$0" "$PPID"`
	if !tty {
		marks += `; printf "%s" "$0" >&2`
	}
	if err := session.Start("/bin/sh -c '" + marks + "' " + mark + "; " + line); err != nil {
		return "", "", 0, fmt.Errorf("the host refused the command: %w", err)
	}
	ended := make(chan struct{})
	defer close(ended)
	defer context.AfterFunc(ctx, func() { v.kill(ctx, &out, mark, ended) })()
	err = session.Wait()
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		status = exit.ExitStatus()
		err = nil
	} else if err != nil {
		err = errors.New(v.lost())
	}
	if err == nil && (out.cut || errs.cut) {
		err = fmt.Errorf("The command ended with status %d, but printed more than %d MB, and the rest is left out.",
			status, maxRawOutput>>20)
	}
	stdout, marked := out.after(mark)
	if marked {
		_, stdout, _ = strings.Cut(stdout, ":")
	}
	stderr, _ = errs.after(mark)
	return stdout, stderr, status, err
}

// kill ends the process group of a command's shell, whose id follows the mark.
// sshd itself ends nothing when a session closes, and passes no signal to one of root's.
func (v *hostJob) kill(ctx context.Context, out *capture, mark string, ended <-chan struct{}) {
	for signal, pause := "TERM", time.Duration(0); ; {
		select {
		case <-ended:
			return
		case <-time.After(pause):
		}
		text, marked := out.after(mark)
		text, _, whole := strings.Cut(text, ":")
		pid, _ := strconv.Atoi(text)
		pause = 50 * time.Millisecond
		if !marked || !whole || pid <= 1 {
			continue
		}
		v.beside(ctx, fmt.Sprintf("/bin/sh -c 'kill -%s -%d'", signal, pid))
		signal, pause = "KILL", stopGrace/2
	}
}

// beside runs a command while the job's session is open, if it can. Under MaxSessions 1 that takes a second login.
func (v *hostJob) beside(ctx context.Context, command string) {
	session, err := v.client.NewSession()
	if errors.As(err, new(*ssh.OpenChannelError)) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
		defer cancel()
		var second *login.Client
		if second, err = v.dialer.Dial(ctx, v.target); err == nil {
			defer second.Close()
			session, err = second.NewSession()
		}
	}
	if err == nil {
		_ = session.Run(command) // what it is to end may have ended
		session.Close()
	}
}

func (v *hostJob) lost() string {
	if v.client.Silent() {
		return "The host stopped answering, so it is unknown how the job ended."
	}
	return "The connection ended before the job did, so it is unknown how the job ended."
}

// raw joins the words with spaces, as ssh does.
func (v *hostJob) raw(ctx context.Context) subject.SSHReturn {
	var words []string
	for _, word := range v.Args.Items() {
		words = append(words, value.Str(word.Value()))
	}
	stdout, stderr, status, err := v.shell(ctx, strings.Join(words, " "), "", v.host.TTY)
	if err != nil {
		stderr = strings.TrimPrefix(strings.TrimSuffix(stderr, "\n")+"\n"+err.Error(), "\n")
		status = retcodeSSH
	}
	return failure(stdout, stderr, status)
}

// deployScript reads a key's type, body and comment.
const deployScript = `umask 077; read -r type key note && cd && mkdir -p .ssh && ` +
	`f=.ssh/authorized_keys && : >> $f || exit; ` +
	`while read -r line || [ -n "$line" ]; do case $line in "#"*) ;; *"$key"*) exit 0;; esac; done < $f; ` +
	`if [ -n "$(tail -c 1 $f)" ]; then echo >> $f; fi; echo "$type $key $note" >> $f || exit; ` +
	`restorecon -F .ssh $f 2>/dev/null; exit 0`

func (v *hostJob) deployKey(ctx context.Context) error {
	t := v.target
	if t.Key == login.AgentForwarding {
		return errors.New("priv is agent-forwarding, so there is no key to deploy")
	}
	signer, err := v.dialer.Signer(t.Key, t.Passphrase)
	if err != nil {
		return err
	}
	_, stderr, status, err := v.shell(ctx, "/bin/sh -c "+shlex.Quote(deployScript),
		login.AuthorizedLine(signer.PublicKey())+"\n", false)
	if err == nil && status != 0 {
		err = fmt.Errorf("cannot add it to ~/.ssh/authorized_keys: %s", strings.TrimSpace(stderr))
	}
	return err
}
