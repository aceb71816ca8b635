package pkgs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

func (apt) repos() (*value.Dict, error) {
	sources, err := readSources("")
	byURI := value.NewDict()
	for _, s := range sources {
		entries, _ := value.Items(byURI.Get(s.uri))
		byURI.Set(s.uri, value.NewList(append(entries, s.describe())...))
	}
	return byURI, err
}

func (r Repo) ppa() string {
	if name, ok := strings.CutPrefix(cmp.Or(r.PPA, r.Name), "ppa:"); ok {
		return name
	}
	return r.PPA
}

// planPPA leaves the work to apt-add-repository, which knows where Launchpad keeps the key.
func (a apt) planPPA(r Repo, present bool) (RepoPlan, error) {
	sources, err := readSources("")
	if err != nil || present == slices.ContainsFunc(sources, func(s source) bool {
		return !s.disabled && strings.Contains(s.uri, "ppa.launchpad") && strings.Contains(s.uri, "/"+r.ppa()+"/")
	}) {
		return RepoPlan{}, err
	}
	return RepoPlan{Changes: value.NewDict("repo", "ppa:"+r.ppa()), Apply: func(ctx context.Context) error {
		_, err := a.Output(ctx, slices.Concat([]string{"apt-add-repository", "-y"}, when(!present, "--remove"),
			[]string{"ppa:" + r.ppa()})...)
		return err
	}}, nil
}

func (r Repo) source() (source, error) {
	s, ok := parseSource(r.Name)
	if !ok || strings.Contains(strings.TrimSpace(r.Name), "\n") {
		return s, fmt.Errorf("Name %s is not valid. This must be the complete repo entry as seen in the sources file",
			r.Name)
	}
	s.file, s.dist, s.disabled = cmp.Or(r.File, mainSources), cmp.Or(r.Dist, s.dist), s.disabled || !r.enabled()
	s.comment = cmp.Or(strings.Join(strings.Fields(strings.Join(r.Comments, " ")), " "), s.comment)
	if len(r.Comps) > 0 {
		s.comps = r.Comps
	}
	s.setOption("arch", strings.Join(r.Architectures, ","))
	s.setOption("signed-by", r.SignedBy)
	if trusted, ok := r.Settings.Get("trusted").(bool); ok && trusted {
		s.setOption("trusted", "yes")
	}
	return s, nil
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func (a apt) planRepo(ctx context.Context, r Repo) (RepoPlan, error) {
	if r.ppa() != "" {
		return a.planPPA(r, true)
	} else if r.CleanFile && r.File == "" {
		return RepoPlan{}, errors.New("clean_file needs the file argument")
	}
	want, err := r.source()
	if err != nil {
		return RepoPlan{}, err
	}
	sources, err := readSources(r.File)
	if err != nil {
		return RepoPlan{}, err
	}
	keyChange, storeKey, err := a.planKey(ctx, r, want)
	if err != nil {
		return RepoPlan{}, err
	}
	// An active source is preferred to one that is commented out, and only an active one counts outside the named file.
	slices.SortStableFunc(sources, func(x, y source) int {
		return cmp.Compare(len(when(x.disabled, "")), len(when(y.disabled, "")))
	})
	found := slices.IndexFunc(sources, func(s source) bool {
		return s.same(want) && (s.file == want.file || !s.disabled && !r.CleanFile)
	})
	changes := value.NewDict()
	var content string
	if found >= 0 {
		old := sources[found]
		if want.file, want.comment = old.file, cmp.Or(want.comment, old.comment); sameSet(old.comps, want.comps) {
			want.comps = old.comps
		}
		if filepath.Ext(old.file) == ".sources" {
			want.comment = ""
		}
		if !sameSet(old.options, want.options) || !sameSet(old.comps, want.comps) || old.disabled != want.disabled ||
			old.comment != want.comment {
			for key, v := range want.describe().All() {
				if before := old.describe().Get(key); !value.Equal(before, v) {
					changes.Set(key, value.NewDict("new", v, "old", before))
				}
			}
			content, err = old.replaced(want.render())
		}
	} else {
		changes.Set("repo", r.Name)
		if content, err = fsedit.ReadOr(want.file, ""); strings.TrimSpace(content) != "" {
			content = strings.TrimRight(content, "\n") + "\n" +
				strings.Join(when(filepath.Ext(want.file) == ".sources", "\n"), "")
		}
		content += want.render()
	}
	others := slices.ContainsFunc(sources, func(s source) bool {
		return s.file == want.file && !s.disabled && !s.same(want)
	})
	if r.CleanFile && (others || changes.Len() > 0) {
		if content = want.render(); changes.Len() == 0 {
			changes.Set("repo", r.Name)
		}
	}
	if changes.Update(keyChange); err != nil || changes.Len() == 0 {
		return RepoPlan{}, err
	}
	if found < 0 {
		changes = value.NewDict("repo", r.Name)
	}
	return RepoPlan{Changes: changes, Apply: func(ctx context.Context) error {
		if err := storeKey(ctx); err != nil || content == "" {
			return err
		}
		return fsedit.WriteConfig(want.file, content)
	}}, nil
}

// keyPath returns where a repository's key belongs: at signed-by, or among the keys that apt trusts for all.
func keyPath(s source) string {
	if path := s.option("signed-by"); filepath.IsAbs(path) {
		return path
	}
	return fmt.Sprintf("/etc/apt/trusted.gpg.d/natron-%.6x.gpg", sha256.Sum256([]byte(strings.TrimRight(s.uri, "/"))))
}

// planKey returns the change of key, if any, and what makes it.
func (a apt) planKey(ctx context.Context, r Repo, s source) (*value.Dict, func(context.Context) error, error) {
	path, nothing := keyPath(s), func(context.Context) error { return nil }
	old, err := fsedit.ReadOr(path, "")
	key := r.KeyText
	switch given := slices.Concat(when(r.KeyURL != "", "key_url"), when(r.KeyText != "", "key_text"),
		when(len(r.KeyID) > 0, "keyid")); {
	case err != nil, len(given) == 0:
		return nil, nothing, err
	case len(given) > 1:
		return nil, nil, fmt.Errorf("You may not use both \"%s\" and \"%s\" argument.", given[0], given[1])
	case strings.HasPrefix(r.KeyURL, "http:") && !r.InsecureKey:
		return nil, nil, errors.New("Cannot have 'key_url' using http with 'allow_insecure_key' set to False")
	case len(r.KeyID) > 0 && r.Keyserver == "":
		return nil, nil, errors.New("both keyserver and keyid options required.")
	case len(r.KeyID) > 0 && old != "":
		return nil, nothing, nil
	case len(r.KeyID) > 0:
		return value.NewDict("key", path), func(ctx context.Context) error { return a.receiveKeys(ctx, r, path) }, nil
	case r.KeyURL != "":
		if key, _, err = a.Files.Text(ctx, r.KeyURL, a.SaltenvOr(r.Saltenv)); err != nil && old != "" {
			a.Log.Warn("a repository's key could not be checked, so the stored one stays: " + err.Error())
			return nil, nothing, nil
		} else if err != nil {
			return nil, nil, err
		}
	}
	if key, err = keyForFile(key, path); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", cmp.Or(files.Redact(r.KeyURL), "key_text"), err)
	} else if key == old {
		return nil, nothing, nil
	}
	return value.NewDict("key", path), func(context.Context) error { return fsedit.WriteConfig(path, key) }, nil
}

// keyForFile returns a key as apt reads it from that file: armoured in .asc, and binary otherwise.
func keyForFile(key, path string) (string, error) {
	blocks := strings.Split(key, "-----BEGIN PGP PUBLIC KEY BLOCK-----")[1:]
	armoured, wantArmour := len(blocks) > 0, filepath.Ext(path) == ".asc"
	if !armoured && (key == "" || key[0]&0x80 == 0) {
		return "", errors.New("it is not an OpenPGP public key")
	} else if armoured == wantArmour {
		return key, nil
	} else if wantArmour {
		return "", fmt.Errorf("it is a binary key, so %s must end in .gpg", path)
	}
	var binary []byte
	for _, block := range blocks {
		block, _, _ = strings.Cut(block, "-----END")
		var encoded strings.Builder
		for line := range strings.Lines(block) {
			if line = strings.TrimSpace(line); !strings.Contains(line, ":") && (len(line) != 5 || line[0] != '=') {
				// Neither header nor checksum.
				encoded.WriteString(line)
			}
		}
		var err error
		if binary, err = base64.StdEncoding.AppendDecode(binary, []byte(encoded.String())); err != nil {
			return "", fmt.Errorf("its armour is damaged: %w", err)
		}
	}
	return string(binary), nil
}

func (a apt) receiveKeys(ctx context.Context, r Repo, path string) error {
	home, err := os.MkdirTemp("", "natron-gpg-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	gpg := []string{"gpg", "--batch", "--homedir", home}
	if _, err := a.Output(ctx, slices.Concat(gpg, []string{"--keyserver", r.Keyserver, "--recv-keys", "--"}, r.KeyID)...); err != nil {
		return fmt.Errorf("Error: key retrieval failed: %w", err)
	}
	key, err := a.Output(ctx, slices.Concat(gpg, []string{"--armor", "--export", "--"}, r.KeyID)...)
	if err == nil {
		key, err = keyForFile(key+"\n", path)
	}
	if err != nil {
		return err
	}
	return fsedit.WriteConfig(path, key)
}

func (a apt) planRepoRemoval(r Repo) (RepoPlan, error) {
	if r.ppa() != "" {
		return a.planPPA(r, false)
	}
	unwanted, ok := parseSource(r.Name)
	sources, err := readSources(r.File)
	if sources = slices.DeleteFunc(sources, func(s source) bool {
		return !ok || !s.same(unwanted)
	}); err != nil || len(sources) == 0 {
		return RepoPlan{}, err
	}
	return RepoPlan{Changes: value.NewDict("repo", r.Name), Apply: func(context.Context) error {
		for _, s := range sources {
			rest, text := s, ""
			if rest.comps = slices.DeleteFunc(slices.Clone(s.comps), func(c string) bool {
				return slices.Contains(unwanted.comps, c)
			}); len(rest.comps) > 0 {
				text = rest.render()
			}
			content, err := s.replaced(text)
			if err == nil && strings.TrimSpace(content) == "" && s.file != mainSources {
				err = os.Remove(s.file)
			} else if err == nil {
				err = fsedit.WriteConfig(s.file, content)
			}
			if err != nil {
				return err
			}
		}
		if len(r.KeyID) > 0 {
			os.Remove(keyPath(sources[0])) // there is none if another tool imported the key
		}
		return nil
	}}, nil
}
