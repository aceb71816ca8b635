package states

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/codecs"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/serialize"
)

type serializeArgs struct {
	placeArgs
	Dataset     any    `arg:"dataset" doc:"The data."`
	Pillar      string `arg:"dataset_pillar" doc:"Pillar key of the data."`
	Serializer  string `arg:"serializer,alias=formatter" default:"yaml" doc:"yaml, json, configparser, toml or python."`
	Options     any    `arg:"serializer_opts" doc:"Options of the serializer, as a list of dicts."`
	LoadOptions any    `arg:"deserializer_opts" doc:"Options for reading the file under merge_if_exists."`
	Merge       bool   `arg:"merge_if_exists" doc:"Merge the data over what the file holds."`
}

func fileSerialize(ctx context.Context, e *Env, a serializeArgs) (result state.Result, err error) {
	if early, err := a.admit(e); early != nil || err != nil {
		return *cmp.Or(early, &result), err
	}
	if a.Pillar != "" && value.Truth(a.Dataset) {
		return state.Fail("Only one of 'dataset' and 'dataset_pillar' is permitted"), nil
	} else if a.Pillar != "" {
		if a.Dataset, _ = value.Traverse(e.Pillar(), a.Pillar, ":"); a.Dataset == nil {
			return state.Fail("Pillar %s does not exist", a.Pillar), nil
		}
	} else if a.Dataset == nil {
		return state.Fail("Neither 'dataset' nor 'dataset_pillar' was defined"), nil
	}
	a.Serializer = strings.ToLower(a.Serializer)
	var old *value.Dict
	if a.Merge && fsedit.IsFile(a.path()) {
		if old, err = a.merge(); err != nil {
			return state.Fail("Failed to deserialize existing data: %v", err), nil
		}
		if value.Equal(old, a.Dataset) {
			result, err = a.onlyPerms(e)
			result.Comment = fmt.Sprintf("The file %s is in the correct state", a.path())
			return result, err
		}
	}
	text, err := a.dump()
	if err != nil {
		return result, err
	}
	result, err = a.place(ctx, e, content{text: text})
	if value.Truth(a.LoadOptions) && !a.Merge {
		result.Warnings = []string{"The 'deserializer_opts' option is ignored unless merge_if_exists is set to True."}
	}
	if result.Status == state.Pending {
		result.Comment = "Dataset will be serialized and stored into " + a.path()
	}
	if merged, _ := a.Dataset.(*value.Dict); old != nil && a.ShowChanges {
		result = result.With("diff", dataDiff(old, merged))
	}
	return result, err
}

// merge lays the dataset over the data in the file, which it returns.
func (a *serializeArgs) merge() (*value.Dict, error) {
	text, err := fsedit.ReadText(a.path())
	if err != nil || strings.TrimSpace(text) == "" {
		return nil, err
	}
	data, err := serialize.Load(a.Serializer, text, env.Flatten(a.LoadOptions))
	if err != nil || data == nil {
		return nil, err
	}
	old, isDict := data.(*value.Dict)
	update, ok := a.Dataset.(*value.Dict)
	if !ok || !isDict {
		return nil, errors.New("only dictionaries can be merged")
	}
	a.Dataset = value.Merge(old.Copy(), update, value.Recurse, false)
	return old, nil
}

func (a serializeArgs) dump() (string, error) {
	options := value.NewDict()
	switch a.Serializer {
	case "yaml":
		options = value.NewDict("default_flow_style", false, "allow_unicode", a.Encoding != "")
	case "json":
		options = value.NewDict("indent", 2, "separators", value.Tuple{",", ": "}, "sort_keys", true)
	}
	options.Update(env.Flatten(a.Options))
	text, err := serialize.Dump(a.Serializer, a.Dataset, options)
	if err != nil {
		return "", err
	}
	return codecs.Encode(text+"\n", a.Encoding, a.EncodingErrors)
}

// dataDiff returns the old and the new value of each key that a merge changed.
func dataDiff(old, merged *value.Dict) *value.Dict {
	diff := value.NewDict()
	for key, v := range merged.All() {
		switch before, had := old.Lookup(key); {
		case !had:
			diff.Set(key, value.NewDict("new", v, "old", "<_null_>"))
		case value.Equal(before, v):
		case old.Dict(key) != nil && merged.Dict(key) != nil:
			diff.Set(key, dataDiff(old.Dict(key), merged.Dict(key)))
		default:
			diff.Set(key, value.NewDict("new", v, "old", before))
		}
	}
	return diff
}
