package modules

import (
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

const (
	pushChunk    = 256 << 10
	maxRecvChunk = 256 << 20 // once unpacked
)

type pushArgs struct {
	Path         string `arg:"path,required"`
	KeepSymlinks bool   `arg:"keep_symlinks"`
	UploadPath   string `arg:"upload_path" doc:"The name to give it on the master."`
	RemoveSource bool   `arg:"remove_source"`
}

func cpTransferFunctions() []*env.Func {
	return []*env.Func{
		function.Define("cp.recv", "Store the files that salt-cp sends.", cpRecv),
		function.Define("cp.recv_chunked", "Store one chunk that salt-cp --chunked sends.", cpRecvChunked),
		function.Define("cp.push", "Send a file to the master, which needs file_recv.", cpPush),
		function.Define("cp.push_dir", "Send a folder's files to the master.", cpPushDir),
	}
}

func cpRecv(_ context.Context, e *Env, a struct {
	Files *value.Dict `arg:"files,required"`
	Dest  string      `arg:"dest,required"`
}) (any, error) {
	isDir := func(path string) bool { info, err := os.Stat(path); return err == nil && info.IsDir() }
	stored := value.NewDict()
	for name, content := range a.Files.All() {
		dest := a.Dest
		if isDir(dest) {
			dest = filepath.Join(dest, filepath.Base(value.Str(name)))
		} else if !isDir(filepath.Dir(dest)) {
			return "Destination unavailable", nil
		}
		text, _ := value.Text(content)
		err := writeInto(dest, strings.NewReader(text), false)
		if stored.Set(dest, err == nil); err != nil {
			e.Log.Error("cp.recv: " + err.Error())
		}
	}
	return stored, nil
}

func cpRecvChunked(_ context.Context, _ *Env, a struct {
	Dest       string               `arg:"dest,required"`
	Chunk      function.Opt[string] `arg:"chunk,required" doc:"Base64; None makes a folder."`
	Append     bool                 `arg:"append"`
	Compressed bool                 `arg:"compressed" default:"true"`
	Mode       function.Opt[int]    `arg:"mode"`
}) (bool, error) {
	if !a.Chunk.Set {
		return true, os.MkdirAll(a.Dest, 0o755)
	}
	chunk := base64.NewDecoder(base64.StdEncoding, strings.NewReader(a.Chunk.Value))
	var err error
	if a.Compressed {
		if chunk, err = gzip.NewReader(chunk); err != nil {
			return false, fmt.Errorf("the chunk is not gzip: %w", err)
		}
	}
	if err := os.MkdirAll(filepath.Dir(a.Dest), 0o755); err != nil {
		return false, err
	}
	flag := os.O_TRUNC
	if a.Append {
		flag = os.O_APPEND
	}
	file, err := os.OpenFile(a.Dest, os.O_WRONLY|os.O_CREATE|flag, fs.FileMode(a.Mode.Or(0o666)).Perm())
	if err != nil {
		return false, err
	}
	if a.Mode.Set && !a.Append {
		err = syscall.Fchmod(int(file.Fd()), uint32(a.Mode.Value&0o7777))
	}
	n, copyErr := io.Copy(file, io.LimitReader(chunk, maxRecvChunk+1))
	if n > maxRecvChunk {
		copyErr = fmt.Errorf("a chunk holds more than %d bytes; lower salt_cp_chunk_size", maxRecvChunk)
	}
	return true, cmp.Or(err, copyErr, file.Close())
}

func cpPush(ctx context.Context, e *Env, a pushArgs) (bool, error) {
	if !filepath.IsAbs(a.Path) {
		return false, function.Invalid("%s is not an absolute path", a.Path)
	}
	file, err := os.Open(a.Path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return false, cmp.Or(err, fmt.Errorf("%s is not a regular file", a.Path))
	}
	if real, err := filepath.EvalSymlinks(a.Path); err == nil && !a.KeepSymlinks {
		a.Path = real
	}
	parts := strings.Split(filepath.Join("/", cmp.Or(a.UploadPath, a.Path)), "/")[1:]
	buffer := make([]byte, pushChunk)
	for offset := 0; ; offset += pushChunk {
		n, readErr := file.ReadAt(buffer, int64(offset))
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return false, readErr
		}
		answer, err := e.Request(ctx, "_file_recv", value.NewDict("path", value.StringList(parts), "size", int(info.Size()), "loc", offset, "data", value.Bytes(buffer[:n])))
		if err != nil || !value.Truth(answer) {
			return false, cmp.Or(err, errors.New("the master refused the file; it needs file_recv: True, and a file_recv_max_size that is large enough"))
		}
		if readErr != nil && a.RemoveSource {
			return true, os.Remove(a.Path)
		} else if readErr != nil {
			return true, nil
		}
	}
}

func cpPushDir(ctx context.Context, e *Env, a struct {
	Path       string `arg:"path,required"`
	Glob       string `arg:"glob" default:"*"`
	UploadPath string `arg:"upload_path"`
}) (bool, error) {
	return true, filepath.WalkDir(a.Path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !fnmatch.Match(a.Glob, entry.Name()) {
			return err
		}
		below, _ := filepath.Rel(a.Path, name)
		_, err = cpPush(ctx, e, pushArgs{Path: name, UploadPath: filepath.Join(cmp.Or(a.UploadPath, a.Path), below)})
		return err
	})
}
