package logins

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/natron-salt/natron/internal/protocol/pam"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

func (s *Service) pamProgram() (string, error) {
	if s.cfg.PAMProgram != "" {
		return exec.LookPath(s.cfg.PAMProgram)
	}
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), pam.Program)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(pam.Program)
	if err != nil {
		return "", fmt.Errorf("%s is neither beside the natron binary nor on PATH: install it, or set auth.pam.program",
			pam.Program)
	}
	return path, nil
}

func (s *Service) newPAM(*value.Dict) (checker, error) {
	if _, err := s.pamProgram(); err != nil {
		s.log.Warn("the pam login will fail", "error", err)
	}
	return s.checkPAM, nil
}

func (s *Service) checkPAM(ctx context.Context, a attempt) (who identity, err error) {
	path, err := s.pamProgram()
	if err != nil {
		return who, err
	}
	question := pam.Question{
		Service: s.cfg.PAMService, ConfigDir: s.cfg.PAMConfigDir, User: a.user, Password: []byte(a.password),
	}
	if _, err := netip.ParseAddr(a.from); err == nil {
		question.Host = a.from
	}
	input, err := json.Marshal(question)
	if err != nil {
		return who, err
	}
	output, err := subprocess.Run(ctx, subprocess.Spec{
		Args: []string{path}, Stdin: string(input), Timeout: checkTimeout,
	})
	if err != nil {
		return who, err
	}
	var answer pam.Answer
	if err := json.Unmarshal([]byte(output), &answer); err != nil {
		return who, fmt.Errorf("cannot read the answer of %s: %w", path, err)
	}
	if !answer.Admitted {
		s.log.Info("PAM refused a login", "user", a.user, "reason", answer.Reason)
		if os.Geteuid() != 0 {
			s.warnings.Warn(s.log, "shadow", "PAM refused a login, and the master is not root: "+
				"pam_unix checks other users' passwords only if the master's user can read /etc/shadow")
		}
		return who, errWrong
	}
	return identity{groups: answer.Groups}, nil
}
