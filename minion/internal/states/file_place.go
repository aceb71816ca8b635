package states

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/source"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

const hiddenDiff = "<show_changes=False>"

// placeArgs say how whole content is put in a file.
type placeArgs struct {
	pathArg
	ownerArgs
	Mode           fsedit.Mode `arg:"mode" doc:"Mode in octal, or keep for that of the source."`
	MakeDirs       bool        `arg:"makedirs" doc:"Make missing parent folders."`
	DirMode        fsedit.Mode `arg:"dir_mode" doc:"Mode of the folders that makedirs makes."`
	Create         bool        `arg:"create" default:"true" doc:"False manages the file only if it exists."`
	Backup         string      `arg:"backup" doc:"minion keeps the old file in cachedir/file_backup."`
	ShowChanges    bool        `arg:"show_changes,alias=show_diff" default:"true" doc:"Return a diff."`
	NewFileDiff    bool        `arg:"new_file_diff" doc:"Return a diff for a new file too."`
	Follow         bool        `arg:"follow_symlinks" default:"true" doc:"False replaces a link by the file."`
	CheckCmd       []string    `arg:"check_cmd" doc:"Command that must accept the new content, whose path it gets as a last argument."`
	TmpDir         string      `arg:"tmp_dir" doc:"Folder of the file that check_cmd gets."`
	TmpExt         string      `arg:"tmp_ext" doc:"Ending of the file that check_cmd gets."`
	Encoding       string      `arg:"encoding" doc:"Such as utf-16, latin-1 or cp1252."`
	EncodingErrors string      `arg:"encoding_errors" doc:"strict, ignore or replace."`
}

// content is what a file should hold: a text, or a source that is fetched only if it is needed.
type content struct {
	text    string
	file    *source.File
	digest  files.Hash // of file
	sourced bool       // it comes from a source, rendered or not
	empty   bool       // no argument gave any
}

func (c content) equals(path string) bool {
	if c.file != nil {
		return digestOrNone(path, c.digest.Type) == c.digest.Sum
	}
	// Files in /proc and /sys misstate their size.
	if info, err := os.Stat(path); err != nil || info.Size() > int64(len(c.text))+64<<10 {
		return false
	}
	have, err := fsedit.ReadText(path)
	return err == nil && have == c.text
}

func digestOrNone(path, hashType string) any {
	if digest, err := files.HashFile(path, hashType); err == nil {
		return digest.Sum
	}
	return nil
}

func (c content) open(ctx context.Context) (io.ReadCloser, error) {
	if c.file == nil {
		return io.NopCloser(strings.NewReader(c.text)), nil
	}
	path, err := c.file.Path(ctx)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

func (c content) write(ctx context.Context, path string, perms fsedit.Perms) error {
	r, err := c.open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	return fsedit.Write(path, r, perms)
}

// head returns as much of a file as a diff can use, and one byte more.
func head(r io.ReadCloser, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, textedit.MaxDiff+1))
	return string(data), err
}

// diff describes the change from the file at path, or from nothing if path is empty.
func (a placeArgs) diff(ctx context.Context, e *Env, path string, wanted content) (string, error) {
	after, err := head(wanted.open(ctx))
	obfuscate, failed := e.Call(ctx, "config.option", []any{"obfuscate_templates"}, nil)
	switch err = cmp.Or(err, failed); {
	case err != nil:
		return "", err
	case value.Truth(obfuscate):
		return "<Obfuscated Template>", nil
	case !a.ShowChanges:
		return hiddenDiff, nil
	case path == "":
		return textedit.Describe("", after), nil
	}
	before, err := head(os.Open(path))
	return cmp.Or(textedit.Describe(before, after), "Replace large file"), err
}

// place brings the file to the wanted content, owner and mode.
func (a placeArgs) place(ctx context.Context, e *Env, wanted content) (state.Result, error) {
	name, path, perms := a.path(), a.path(), a.with(a.Mode)
	if a.Follow {
		path = fsedit.Resolve(path)
	}
	have, err := fsedit.Stat(path, false)
	if err != nil {
		return a.create(ctx, e, path, wanted)
	}
	changes := value.NewDict()
	if have.Link {
		changes.Set("diff", "Replace symbolic link with regular file")
	} else if !wanted.equals(path) {
		diff, err := a.diff(ctx, e, path, wanted)
		if err != nil {
			return state.Result{}, err
		}
		changes.Set("diff", diff)
	}
	changes.Update(perms.Changes(have))
	switch {
	case changes.Len() == 0 && e.Test:
		return state.OK("The file %s is in the correct state", name), nil
	case changes.Len() == 0:
		return state.OK("File %s is in the correct state", name), nil
	case e.Test:
		return wouldChange(name).WithChanges(changes), nil
	case !changes.Has("diff"):
		_, err = perms.Apply(path, true, false)
	default:
		err = a.vet(ctx, e, wanted)
		if mode := cmp.Or(a.Backup, e.Opts.Text("backup_mode")); err == nil && (mode == "minion" || mode == "both") {
			err = fsedit.Backup(e.Config.Cachedir, path)
		}
		if err == nil {
			err = wanted.write(ctx, path, perms)
		}
	}
	return state.OK("File %s updated", name).WithChanges(changes), err
}

func wouldChange(name string) state.Result {
	return state.Would("The file %s is set to be changed\nNote: No changes made, actual changes may\nbe different due to other states.", name)
}

func (a placeArgs) create(ctx context.Context, e *Env, path string, wanted content) (result state.Result, err error) {
	name, diff := a.path(), "New file"
	if a.NewFileDiff && !wanted.empty {
		if diff, err = a.diff(ctx, e, "", wanted); err != nil {
			return result, err
		} else if e.Test {
			return wouldChange(name).With("diff", diff), nil
		}
	}
	if e.Test {
		return wouldChange(name).With("newfile", name), nil
	}
	parent := filepath.Dir(path)
	if !a.MakeDirs && !fsedit.IsDir(parent) {
		return result, errors.New("Parent directory not present")
	}
	perms := a.with(a.Mode.Or(modeFromUmask(e, 0o666)).Or(fsedit.ModeOf(0o666 &^ fsedit.Umask())))
	if wanted.file != nil {
		_, err = wanted.file.Path(ctx)
	}
	if err == nil {
		err = a.vet(ctx, e, wanted)
	}
	if err == nil {
		err = fsedit.MakeFolder(parent, a.with(a.DirMode.Or(a.Mode.ForFolders()).Or(modeFromUmask(e, 0o777))))
	}
	if err == nil {
		err = wanted.write(ctx, path, perms)
	}
	if result = state.OK("File %s updated", name).With("diff", diff); wanted.empty {
		result = state.OK("Empty file").With("new", "file "+name+" created")
	}
	// Salt makes the file first and then reports what it had to correct.
	made := fsedit.Info{UID: os.Geteuid(), GID: os.Getegid(), Mode: perms.Mode}
	if a.Mode.Set || wanted.sourced {
		made.Mode = fsedit.ModeOf(0o600)
	}
	result.Changes.Update(perms.Changes(made))
	return result, err
}

// vet runs check_cmd on a private copy of the new content.
func (a placeArgs) vet(ctx context.Context, e *Env, wanted content) error {
	if len(a.CheckCmd) == 0 {
		return nil
	}
	trial, err := os.CreateTemp(a.TmpDir, "__salt.tmp.*"+a.TmpExt)
	if err != nil {
		return fmt.Errorf("Unable to check_cmd file: %w", err)
	}
	trial.Close()
	defer os.Remove(trial.Name())
	if err := wanted.write(ctx, trial.Name(), a.with(fsedit.Mode{Bits: a.Mode.Bits & 0o770, Set: a.Mode.Set})); err != nil {
		return err
	}
	for _, line := range a.CheckCmd {
		words, err := command.Split(line)
		if err != nil {
			return fmt.Errorf("check_cmd: %w", err)
		}
		ran, err := e.Run(ctx, command.Spec{Args: append(words, trial.Name())})
		if err != nil {
			return fmt.Errorf("check_cmd execution failed\n%w", err)
		} else if ran.Retcode != 0 {
			return errors.New(strings.Join(without([]string{"check_cmd execution failed", ran.Stdout, ran.Stderr}, []string{""}), "\n"))
		}
	}
	return nil
}

func fileDecode(_ context.Context, e *Env, a struct {
	pathArg
	Data     string `arg:"encoded_data" doc:"The content in base64."`
	Pillar   string `arg:"contents_pillar" doc:"Pillar key of the content in base64."`
	Type     string `arg:"encoding_type" default:"base64" doc:"Only base64."`
	Checksum string `arg:"checksum" default:"md5" doc:"Digest to report."`
}) (state.Result, error) {
	if (a.Data == "") == (a.Pillar == "") || a.Type != "base64" {
		return state.Fail("Specify either the 'encoded_data' or 'contents_pillar' argument, in base64."), nil
	} else if a.Pillar != "" {
		v, found := value.Traverse(e.Pillar(), a.Pillar, ":")
		if a.Data = value.Str(v); !found {
			return state.Fail("Pillar data not found."), nil
		}
	}
	data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(a.Data), ""))
	switch {
	case err != nil:
		return state.Result{}, err
	case content{text: string(data)}.equals(a.path()):
		return state.OK("File is in the correct state."), nil
	case e.Test:
		return state.Would("File is set to be updated."), nil
	}
	old := digestOrNone(a.path(), a.Checksum)
	err = fsedit.WriteText(a.path(), string(data), fsedit.Perms{})
	return state.OK("File was updated.").With("old", old, "new", digestOrNone(a.path(), a.Checksum)), err
}
