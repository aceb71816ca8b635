package states

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/source"
	"github.com/natron-salt/natron/minion/internal/unpack"
)

func archiveStates() []*Func {
	return []*Func{
		function.Define("archive.extracted", "Extract a tar or zip archive, unless all its files are there.", archiveExtracted).
			Lacks("list_options", "excludes", "template"),
	}
}

type extractArgs struct {
	pathArg
	Source any `arg:"source,required" doc:"The archive, or a list of which the first that exists counts."`
	source.Options
	source.Signatures
	ownerArgs
	HashUpdate   bool   `arg:"source_hash_update" doc:"Extract again when the archive has changed."`
	TrustDigest  bool   `arg:"skip_files_list_verify" doc:"Do nothing if the archive with this source_hash has been extracted before."`
	Password     string `arg:"password" doc:"Password of a zip file."`
	Flags        string `arg:"options" doc:"Options of tar or unzip, such as --strip-components=1."`
	Force        bool   `arg:"force" doc:"Remove paths that have the wrong type."`
	Overwrite    bool   `arg:"overwrite" doc:"Extract in any case."`
	Clean        bool   `arg:"clean" doc:"Remove the archive's top-level paths before extracting."`
	CleanParent  bool   `arg:"clean_parent" doc:"Remove the whole folder before extracting."`
	IfMissing    string `arg:"if_missing" doc:"Do nothing if this path exists."`
	Trim         any    `arg:"trim_output" doc:"List at most this many files; True is 100."`
	UseUnzip     bool   `arg:"use_cmd_unzip" doc:"Has no effect."`
	ExtractPerms bool   `arg:"extract_perms" default:"true" doc:"Keep the modes in a zip file."`
	TopLevel     bool   `arg:"enforce_toplevel" default:"true" doc:"Refuse an archive that has not one top-level folder."`
	OwnershipOn  string `arg:"enforce_ownership_on" doc:"Give user and group to this path, not to the archive's."`
	Format       string `arg:"archive_format" doc:"tar or zip, if the name does not tell."`
}

// extraction is an archive.extracted at work.
type extraction struct {
	extractArgs
	e        *Env
	root     string // with a slash at its end
	from     *source.File
	archive  unpack.Archive
	program  []string // if the options need tar or unzip itself
	contents unpack.Contents
	result   state.Result
}

func (a extractArgs) check(e *Env) error {
	switch {
	case !filepath.IsAbs(a.Name):
		return fmt.Errorf("%s is not an absolute path", a.Name)
	case fsedit.IsFile(filepath.Clean(a.Name)):
		return fmt.Errorf("%s exists and is not a directory", filepath.Clean(a.Name))
	case a.IfMissing != "" && !filepath.IsAbs(a.IfMissing):
		return errors.New("Value for 'if_missing' is not an absolute path")
	case a.OwnershipOn != "" && !fsedit.Within(a.Name, a.OwnershipOn):
		return fmt.Errorf("Value for 'enforce_ownership_on' must be within %s", a.Name)
	case a.Clean && a.CleanParent:
		return errors.New("Only one of 'clean' and 'clean_parent' can be set to True")
	case a.CleanParent && filepath.Clean(a.Name) == "/":
		return errors.New(`Refusing to remove "/" for 'clean_parent'`)
	case a.TrustDigest && a.SkipVerify:
		return errors.New(`Only one of "skip_files_list_verify" and "skip_verify" can be set to True`)
	}
	return a.ownerArgs.check(e)
}

func archiveExtracted(ctx context.Context, e *Env, a extractArgs) (state.Result, error) {
	if a.IfMissing != "" && fsedit.Exists(a.IfMissing) {
		return state.OK("Path %s exists", a.IfMissing), nil
	}
	x := extraction{extractArgs: a, e: e, root: strings.TrimRight(a.Name, "/") + "/", result: state.OK("").With()}
	err := a.check(e)
	if err == nil {
		x.from, err = source.Choose(ctx, e.Files, e.Saltenv, a.Source, "", a.Options)
	}
	if err == nil {
		defer x.from.Release()
		x.from.Require(a.Signatures, e)
		err = x.run(ctx)
	}
	if errors.As(err, new(source.SignatureError)) {
		err = fmt.Errorf("Failed verifying the source file's signature: %w", err)
	}
	if a.HashUpdate && a.Hash == "" {
		x.result.Warnings = []string{"The 'source_hash_update' argument is ignored when 'source_hash' is not also specified."}
	}
	if err != nil {
		x.result.Status, x.result.Comment = state.Failed, err.Error()
	}
	return x.result, nil
}

// readOptions serves the common options itself. Any other needs the program.
func (x *extraction) readOptions() error {
	words, err := command.Split(x.Flags)
	native := true
	for i, word := range words {
		name, number, _ := strings.Cut(word, "=")
		short := !strings.HasPrefix(word, "--") && (i == 0 || strings.HasPrefix(word, "-"))
		switch {
		case name == "--strip-components" || name == "--strip":
			if number == "" && i+1 < len(words) {
				number, words[i+1] = words[i+1], ""
			}
			if x.archive.Strip, err = strconv.Atoi(number); err != nil || x.archive.Strip < 0 {
				return fmt.Errorf("%s needs a number", name)
			}
		case word == "--no-same-owner":
			x.archive.NoOwners = true
		case strings.HasPrefix(word, "--absolute") || strings.HasPrefix(word, "--directory") || short && strings.ContainsAny(word, "PC:") || word == "-d":
			return fmt.Errorf("the option %s would let the archive write outside %s", word, x.root)
		case short && x.archive.Format == unpack.Tar && strings.Trim(word, "-xzjJavfp") == "", short && strings.Trim(word, "-oq") == "" && x.archive.Format == unpack.Zip,
			slices.Contains([]string{"", "--gzip", "--bzip2", "--xz", "--verbose", "--overwrite", "--auto-compress"}, word):
		default:
			native = false
		}
	}
	if words, _ = command.Split(x.Flags); native {
		return err
	} else if x.archive.Format == unpack.Zip {
		x.program = slices.Concat([]string{"unzip", "-o"}, words)
	} else if bundle := words[0]; !strings.HasPrefix(bundle, "-") {
		x.program = slices.Concat([]string{"tar", "xv" + strings.NewReplacer("x", "", "f", "", "v", "").Replace(bundle)}, words[1:], []string{"-f"})
	} else {
		x.program = slices.Concat([]string{"tar", "xv"}, words, []string{"-f"})
	}
	return err
}

func (x *extraction) run(ctx context.Context) (err error) {
	location, _, _ := strings.Cut(x.from.Location, "?")
	x.archive = unpack.Archive{Format: cmp.Or(unpack.Format(strings.ToLower(x.Format)), unpack.Guess(location)), Password: x.Password}
	if x.archive.NoModes = x.archive.Format == unpack.Zip && !x.ExtractPerms; x.archive.Format == "" {
		return errors.New("Could not guess archive_format from the value of the 'source' argument. Please set this archive_format to one of the following: tar, zip")
	}
	wanted, err := wantedForCache(ctx, x.from)
	if err = cmp.Or(err, x.readOptions()); err != nil {
		return err
	}
	current := x.holds(wanted.Sum)
	if x.TrustDigest && current {
		x.result.Comment = fmt.Sprintf("Archive %s existing source sum is the same as the expected one and skip_files_list_verify "+
			"argument was set to True. Extraction is not needed", x.from)
		return nil
	}
	if x.e.Test && !x.from.IsLocal() {
		x.result = state.Would("Archive %s would be cached (if necessary) and checked to discover if extraction is needed", x.from)
		return nil
	}
	if x.archive.Path, err = x.from.Path(ctx); err != nil {
		return err
	}
	if x.contents, err = x.archive.List(ctx); err != nil {
		return err
	}
	if x.TopLevel && (len(x.contents.TopLevelDirs) > 1 || len(x.contents.TopLevelFiles) > 0) {
		return fmt.Errorf("Archive does not have a single top-level directory. To allow this archive to be extracted, set 'enforce_toplevel' to "+
			"False. To avoid a '%s-bomb' it may also be advisable to set a top-level directory by adding it to the 'name' value (for example, "+
			"setting 'name' to %ssome_dir instead of %[2]s).", x.archive.Format, x.root)
	}
	missing, misfits := x.survey()
	outdated := !current && wanted.Sum != "" && x.otherVersions(wanted.Sum) != nil
	if unrecorded := !current && !outdated && wanted.Sum != ""; unrecorded && !missing && x.HashUpdate {
		// As after a switch from Salt, only the files can tell which version they are.
		if outdated, err = x.archive.Differs(ctx, x.root); err != nil {
			return err
		}
	}
	why := ""
	if missing {
		why = ", due to absence of one or more files/dirs"
	} else if x.HashUpdate && outdated {
		why = ", due to source_hash update"
	}
	switch {
	case misfits != nil && !x.Force && !x.Clean && !x.CleanParent:
		return fmt.Errorf("The below paths (relative to %s) exist, but are the incorrect type (file instead of directory, symlink instead of file, "+
			"etc.). To proceed with extraction, set 'force' to True. Note that this will remove these paths before extracting.\n\n- %s",
			x.root, strings.Join(misfits, "\n- "))
	case why == "" && misfits == nil && !x.Overwrite:
		x.result.Comment = "All files in archive are already present"
	case x.e.Test && x.Clean:
		why = ", after cleaning destination path(s)" + why
		fallthrough
	case x.e.Test:
		x.result = state.Would("Archive %s would be extracted to %s%s", x.from, x.root, why)
		return nil
	default:
		err = x.extract(ctx, misfits, why)
	}
	adopted := !current && !outdated && wanted.Sum != ""
	if err == nil && !x.e.Test && (adopted || x.result.Changed()) {
		err = x.record(wanted.Sum)
	}
	if err != nil {
		return err
	}
	return x.own(ctx)
}

// survey reports whether any path of the archive is missing, and which have another type.
func (x *extraction) survey() (missing bool, misfits []string) {
	kinds := []fs.FileMode{fs.ModeDir, 0, fs.ModeSymlink}
	if _, err := os.Stat(x.root); errors.Is(err, fs.ErrNotExist) {
		return len(x.contents.Dirs)+len(x.contents.Files)+len(x.contents.Links) > 0, nil
	}
	for i, names := range [][]string{x.contents.Dirs, x.contents.Files, x.contents.Links} {
		for _, name := range names {
			path := filepath.Join(x.root, name)
			if info, err := os.Lstat(path); err != nil {
				missing = missing || !errors.Is(err, syscall.ENOTDIR)
			} else if info.Mode()&(fs.ModeDir|fs.ModeSymlink) != kinds[i] {
				misfits = append(misfits, name)
			}
		}
	}
	return missing, misfits
}

// clear removes what must go before the extraction.
func (x *extraction) clear(misfits []string) error {
	if x.CleanParent {
		x.result.Changes.Set("removed", "Directory "+x.root+" was removed prior to the extraction")
		return os.RemoveAll(filepath.Clean(x.root))
	} else if x.Clean {
		misfits = slices.Concat(x.contents.TopLevelDirs, x.contents.TopLevelFiles)
	}
	removed := value.NewList()
	for _, name := range misfits {
		if path := filepath.Join(x.root, name); fsedit.Present(path) {
			if err := os.RemoveAll(path); err != nil {
				return err
			}
			removed.Append(x.root + name)
			x.result.Changes.Set("removed", removed)
		}
	}
	return nil
}

func (x *extraction) extract(ctx context.Context, misfits []string, why string) error {
	if err := x.clear(misfits); err != nil {
		return err
	}
	if !fsedit.IsDir(x.root) {
		if err := fsedit.MakeFolder(x.root, fsedit.Perms{User: x.User}); err != nil {
			return err
		}
		x.result = x.result.With("directories_created", []string{x.root})
	}
	var names []string
	var err error
	if x.program == nil {
		x.archive.SlashFolders = x.Flags != "" // with options, Salt shows what the tar program prints
		names, err = x.archive.Extract(ctx, x.root)
	} else {
		var ran command.Result
		ran, err = x.e.Run(ctx, command.Spec{Args: append(x.program, x.archive.Path), Dir: x.root})
		names, err = strings.Split(ran.Stdout, "\n"), cmp.Or(err, ran.Err(x.program[0]))
	}
	if err != nil {
		return err
	} else if len(names) == 0 {
		return fmt.Errorf("No files were extracted from %s", x.from)
	}
	limit, _ := x.Trim.(int)
	if x.Trim == true {
		limit = 100
	}
	shown := "False"
	if limit > 0 {
		names, shown = names[:min(limit, len(names))], strconv.Itoa(limit)
	}
	x.result = x.result.With("extracted_files", names)
	x.result.Comment = fmt.Sprintf("%s extracted to %s%s. Output was trimmed to %s number of lines", x.from, x.root, why, shown)
	return nil
}

// own gives the extracted paths their user and group.
func (x *extraction) own(ctx context.Context) error {
	if !x.User.Set() && !x.Group.Set() {
		return nil
	}
	paths := []string{x.OwnershipOn}
	if x.OwnershipOn == "" {
		paths = nil
		for _, name := range slices.Concat(x.contents.TopLevelDirs, x.contents.TopLevelFiles, x.contents.TopLevelLinks) {
			paths = append(paths, filepath.Join(x.root, name))
		}
	}
	apply := func(path string, _ bool) error {
		changes, err := x.with(fsedit.Mode{}).Apply(path, false, x.e.Test)
		if changes.Len() > 0 {
			x.result.Changes.Set("updated ownership", true)
		}
		return cmp.Or(err, ctx.Err())
	}
	for _, path := range paths {
		err := apply(path, false)
		if err == nil && !fsedit.IsLink(path) {
			err = walk(path, function.Opt[int]{}, apply)
		}
		if err != nil {
			return fmt.Errorf("cannot enforce user and group: %w", err)
		}
	}
	if x.e.Test && x.result.Changed() {
		x.result.Status = state.Pending
		x.result.Comment += ". Ownership would be updated on one or more files/directories."
	}
	return nil
}
