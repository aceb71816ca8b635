package masterd

import (
	"context"
	"io"

	"github.com/natron-salt/natron/masterd/internal/backup"
)

type (
	// BackupSource is a master to back up.
	BackupSource = backup.Source
	// BackupContents counts what a backup holds.
	BackupContents = backup.Contents
	// RestoreTarget is a master to restore, and Restored tells what was done to it.
	RestoreTarget = backup.Target
	Restored      = backup.Restored
)

// WriteBackup writes everything that the master had acknowledged when it was called.
func WriteBackup(ctx context.Context, out io.Writer, from BackupSource) (BackupContents, error) {
	return backup.Write(ctx, out, from)
}

// VerifyBackup reads a whole backup, and changes nothing.
func VerifyBackup(in io.Reader) (BackupContents, error) { return backup.Verify(in) }

// Restore unpacks a backup, and then puts it in place. The caller holds LockKeys.
func Restore(ctx context.Context, in io.Reader, to RestoreTarget) (Restored, error) {
	return backup.Restore(ctx, in, to)
}
