package sdb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// unsetError says that a profile works, and has no value for a key.
type unsetError string

func (e unsetError) Error() string { return string(e) }

func (a address) driver() string { return value.Str(a.profile.Get("driver")) }

func (r Resolver) read(ctx context.Context, a address) (any, error) {
	switch isPython, err := r.inPython(a); {
	case err != nil:
		return nil, err
	case isPython:
		found, err := r.callDriver(ctx, a, "get")
		if found == nil && err == nil {
			return nil, unsetError("the driver " + a.driver() + " has no value for " + a.key)
		}
		return found, err
	case a.driver() == "yaml":
		return r.readYAML(ctx, a)
	}
	if text, ok := os.LookupEnv(a.key); ok {
		return text, nil
	}
	return nil, unsetError("the environment variable " + a.key + " is not set; set it for this process")
}

// setVariable keeps a variable that is already set, as Salt's env driver does.
func (r Resolver) setVariable(name string, v any) (any, error) {
	if text, ok := os.LookupEnv(name); ok {
		return text, nil
	}
	text, ok := v.(string)
	if !ok {
		return nil, fmt.Errorf("the environment variable %s takes text, not a %s; quote the value", name, value.TypeName(v))
	}
	if r.KeepEnvironment {
		return text, nil
	}
	return text, os.Setenv(name, text)
}

// readYAML merges the profile's files in order, and follows the key, whose parts are joined by colons.
func (r Resolver) readYAML(ctx context.Context, a address) (any, error) {
	merge := a.profile.Dict("merge")
	merged := value.NewDict()
	var searched []string
	for _, file := range value.AsList(a.profile.Get("files")) {
		path := value.Str(file)
		data, err := loadFile(path)
		if errors.Is(err, fs.ErrNotExist) { // Salt goes on, so that a file of overrides may be absent
			searched = append(searched, path+" (which does not exist)")
			continue
		}
		if err != nil {
			return nil, err
		}
		searched = append(searched, path)
		merged = value.Merge(merged, data, value.Strategy(merge.Text("strategy")), value.Truth(merge.Get("merge_lists")))
	}
	found, _ := value.Traverse(merged, a.key, ":")
	if found == nil {
		return nil, unsetError(fmt.Sprintf("%s has no value in the files of the profile %s: [%s]; add it to one",
			a.key, a.profileName, strings.Join(searched, ", ")))
	}
	if value.Truth(a.profile.Get("gpg")) {
		return (&render.Scope{Opts: r.Opts}).Decrypt(ctx, found)
	}
	return found, nil
}

func loadFile(path string) (*value.Dict, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	data, err := yaml.LoadRecurring(text, false)
	if fault, ok := errors.AsType[*yaml.Error](err); ok { // its full text quotes the file, which holds secrets
		return nil, fmt.Errorf("%s:%d: not valid YAML", path, max(fault.Line, 1))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	dict, isDict := data.(*value.Dict)
	if !isDict && data != nil {
		return nil, fmt.Errorf("%s holds a %s; write lines of the form 'key: value'", path, value.TypeName(data))
	}
	return dict.Clone(), nil
}
