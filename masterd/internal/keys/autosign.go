package keys

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

const autosignFolder subject.Folder = "minions_autosign"

// ruleFiles keeps the expressions of autosign_file and autoreject_file compiled. It is under Service.mu.
type ruleFiles map[string]*pyre.Regexp

func (s *Service) autosigns(in subject.SignInRequest) bool {
	return s.cfg.AutoAccept || s.listed(s.cfg.AutosignFile, in.Minion) || s.hasTicket(in.Minion) ||
		s.hasListedGrain(in.Grains)
}

// lines returns the entries of a file of rules, unless others could have written it.
func (s *Service) lines(path string) []string {
	info, err := os.Stat(path)
	if path == "" || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err == nil && (info.Mode()&0o002 != 0 || info.Mode()&0o020 != 0 && !s.cfg.PermissivePKIAccess) {
		err = errors.New("others may write it: run chmod go-w")
	}
	var text string
	if err == nil {
		text, err = textfile.Read(path)
	}
	if err != nil {
		s.warnings.Warn(s.log, path, "ignored an autosign or autoreject file", "file", path, "reason", err)
	}
	var lines []string
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// listed reports whether a line of a file is the id, or matches it as a glob or a regular expression.
func (s *Service) listed(path string, id subject.MinionID) bool {
	return slices.ContainsFunc(s.lines(path), func(line string) bool {
		if line == id || fnmatch.Match(line, id) {
			return true
		}
		re, known := s.rules[line]
		if !known {
			if s.rules == nil || len(s.rules) > 100_000 {
				s.rules = ruleFiles{}
			}
			re, _ = pyre.Compile(line, 0) // many a glob is no regular expression
			s.rules[line] = re
		}
		if re == nil {
			return false
		}
		match, _ := re.FullMatch(id)
		return match != nil
	})
}

// hasTicket uses up the id's file in minions_autosign.
func (s *Service) hasTicket(id subject.MinionID) bool {
	path := s.folders.path(autosignFolder, id)
	info, err := os.Stat(path)
	if err != nil || os.Remove(path) != nil {
		return false
	}
	if s.cfg.AutosignTimeout > 0 && time.Since(info.ModTime()) > s.cfg.AutosignTimeout {
		s.log.Warn("a file in minions_autosign is older than autosign_timeout, so it was removed unused", "minion", id)
		return false
	}
	return true
}

func (s *Service) hasListedGrain(raw wire.Raw) bool {
	grains, _ := raw.Value().(*value.Dict)
	if s.cfg.AutosignGrainsDir == "" || grains.Len() == 0 {
		return false
	}
	files, err := os.ReadDir(s.cfg.AutosignGrainsDir)
	if err != nil {
		s.warnings.Warn(s.log, "grains", "cannot read autosign_grains_dir", "error", err)
	}
	return slices.ContainsFunc(files, func(file os.DirEntry) bool {
		grain, sent := grains.Lookup(file.Name())
		return sent && slices.Contains(s.lines(filepath.Join(s.cfg.AutosignGrainsDir, file.Name())), value.Str(grain))
	})
}
