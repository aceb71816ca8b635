// Command natron-pam checks one password with the host's PAM stack, for the
// master's pam login. It is a program of its own because loading libpam ties a
// binary to the C library, and natron is to stay static. It needs no set-uid bit.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/protocol/pam"
)

const maxQuestion = 64 << 10

func main() {
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, "natron-pam takes no arguments: the master runs it for each pam login")
		os.Exit(64)
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	runtime.LockOSThread() // modules keep state by thread
	// Modules may print, so the answer gets a descriptor of its own.
	answers, err := unix.FcntlInt(1, unix.F_DUPFD_CLOEXEC, 3)
	if err == nil {
		err = unix.Dup2(2, 1)
	}
	if err != nil {
		return err
	}
	var question pam.Question
	if err := json.NewDecoder(io.LimitReader(os.Stdin, maxQuestion)).Decode(&question); err != nil {
		return fmt.Errorf("cannot read the question on standard input: %w", err)
	}
	lib, err := load()
	if err != nil {
		return err
	}
	answer, err := lib.ask(question)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.NewFile(uintptr(answers), "answer")).Encode(answer)
}
