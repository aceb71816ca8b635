package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/term"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/masterd"
)

// withFile runs a command whose one argument is a file.
func withFile(ctx context.Context, c *cli.Command, args []string, body func(ctx context.Context, cfg *config.Master, path string, log hclog.Logger) error) int {
	if status, done := c.Parse(args); done {
		return status
	}
	if c.Flags.NArg() != 1 {
		return c.UsageError("give one file")
	}
	cfg, err := config.LoadMaster(c.Source())
	if err != nil {
		return c.Fail(err)
	}
	console := cfg.Common
	console.LogFile, console.Warnings = "", nil
	log, closeLog, err := c.Logger(&console)
	if err != nil {
		return c.Fail(err)
	}
	defer closeLog()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := body(ctx, cfg, c.Flags.Arg(0), log); err != nil {
		return c.Fail(err)
	}
	return cli.ExitOK
}

func describeBackup(c masterd.BackupContents) string {
	return fmt.Sprintf("%s at %s, with %s, %s and %s in all", c.Master, moment(c.Taken), pytext.Count(c.Accepted, "accepted key"), pytext.Count(c.Jobs, "job"), pytext.Count(c.Records, "record"))
}

func runBackup(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New("natron backup", "[options] FILE", "Write pki_dir and the store to FILE, or with - to standard output. The master may be running.\n"+
		"The file holds the master's private key: guard it as you do pki_dir.", stdio)
	return withFile(ctx, c, args, func(ctx context.Context, cfg *config.Master, path string, log hclog.Logger) error {
		var contents masterd.BackupContents
		write := func(out io.Writer) error {
			// A stopped master's store is opened here, and its files must stay that user's.
			return cli.AsUser(&cfg.Common, func() (err error) {
				contents, err = daemon.Backup(ctx, cfg, out, log)
				return err
			})
		}
		var err error
		if file, ok := c.Out.(*os.File); path == "-" && ok && term.IsTerminal(int(file.Fd())) {
			err = errors.New("standard output is a terminal: give a file, or a pipe")
		} else if path == "-" {
			err = write(c.Out)
		} else {
			err = replaceFile(path, write)
		}
		if err == nil {
			fmt.Fprintf(c.Err, "natron: backed up %s\n", describeBackup(contents))
		}
		return err
	})
}

// replaceFile leaves an earlier file alone until the new one is whole.
func replaceFile(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: give a file's name, or - for standard output", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(file.Name(), path), atomicfile.SyncDir(filepath.Dir(path)))
}

func runRestore(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New("natron restore", "[options] FILE", "Replace pki_dir and the store with a backup, after checking its hashes. The master must be stopped.\n"+
		"Their old content is kept in a folder before-restore-TIME inside each.", stdio)
	check := c.Flags.Bool("check", false, "only check the backup; the master may be running")
	return withFile(ctx, c, args, func(ctx context.Context, cfg *config.Master, path string, log hclog.Logger) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		contents, err := masterd.VerifyBackup(file)
		switch {
		case err != nil:
			return fmt.Errorf("%s is refused, and nothing was changed: %w", path, err)
		case *check:
			fmt.Fprintf(c.Out, "%s is whole: a backup of %s\n", path, describeBackup(contents))
			return nil
		case cli.SaltRuns(&cfg.Common):
			return daemon.ErrRunning
		}
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return fmt.Errorf("a backup is read twice, so it must be a file: %w", err)
		}
		if err := cli.SwitchUser(&cfg.Common); err != nil {
			return err
		}
		done, err := daemon.Restore(ctx, cfg, file, log)
		if err == nil {
			reportRestore(c.Out, done)
		}
		return err
	})
}

func reportRestore(out io.Writer, done masterd.Restored) {
	fmt.Fprintf(out, "Restored %s.\n", describeBackup(done.Contents))
	for _, left := range []struct {
		n         int
		noun, why string
	}{
		{done.Expired, "record", "older than keep_jobs_seconds"},
		{done.Queued, "queued job", "which may have run since"},
		{done.Tokens, "token", "which may have been revoked since"},
	} {
		if left.n > 0 {
			fmt.Fprintf(out, "Left out %s, %s.\n", pytext.Count(left.n, left.noun), left.why)
		}
	}
	for _, dir := range done.Displaced {
		fmt.Fprintf(out, "What was there before is in %s.\n", dir)
	}
	if done.OtherKey {
		fmt.Fprintln(out, "The backup has another master key than this master had. Minions that trust the replaced one will refuse the master: to keep them, restore a newer backup, or put back what was there before.")
	}
	fmt.Fprintln(out, "Keys and readers that were removed since the backup are back, until another master tells otherwise: check `salt-key -L`.")
}
