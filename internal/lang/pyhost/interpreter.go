package pyhost

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// onedir is the interpreter of Salt's own packages.
const onedir = "/opt/saltstack/salt/bin/python3"

// saltCommands may be scripts that name Salt's interpreter. Natron has taken the place of some, but never of the first.
var saltCommands = []string{"salt-proxy", "salt-cloud", "spm", "salt-call", "salt-minion", "salt-master"}

// findInterpreter reads the option python_host.
func findInterpreter(option any) (string, error) {
	switch option {
	case false:
		return "", fmt.Errorf("%w, since python_host is False", ErrNoPython)
	case nil, true, "":
		if found := installedInterpreter(); found != "" {
			return found, nil
		}
		return "", fmt.Errorf("%w: install Salt, or set python_host to an interpreter that can import it", ErrNoPython)
	}
	path, err := exec.LookPath(value.Str(option))
	if err != nil {
		return "", fmt.Errorf("%w: python_host must name an interpreter that can import Salt: %w", ErrNoPython, err)
	}
	return path, nil
}

// installedInterpreter looks at files only, so that a host with no Salt starts no process.
func installedInterpreter() string {
	if isProgram(onedir) {
		return onedir
	}
	for _, command := range saltCommands {
		if found := interpreterOf(command); isProgram(found) {
			return found
		}
	}
	for _, pattern := range []string{"/usr/lib*/python3*", "/usr/local/lib*/python3*"} {
		packages, _ := filepath.Glob(pattern + "/*-packages/salt/loader") // the pattern is well formed
		for _, loader := range packages {
			version := filepath.Base(filepath.Join(loader, "../../.."))
			if found, err := exec.LookPath(version); err == nil {
				return found
			}
		}
	}
	return ""
}

func isProgram(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}

// interpreterOf returns the Python that a command's first line names, or "".
func interpreterOf(command string) string {
	path, err := exec.LookPath(command)
	if err != nil {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start := make([]byte, 256)
	n, _ := file.Read(start) // what cannot be read names none
	line, _, _ := strings.Cut(string(start[:n]), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	for word := range strings.FieldsSeq(line) {
		if isScript && strings.Contains(filepath.Base(word), "python") {
			return word
		}
	}
	return ""
}
