package command

import "github.com/natron-salt/natron/internal/python/shlex"

// Split takes a line apart as Python's shlex.split does.
func Split(line string) ([]string, error) { return shlex.Split(line) }

// Quote returns word as a shell reads it back, as Python's shlex.quote does.
func Quote(word string) string { return shlex.Quote(word) }
