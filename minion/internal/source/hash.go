package source

import (
	"context"
	"fmt"
	"path"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// hashOf returns the digest that a word of hex digits is, by its length.
func hashOf(word string) (files.Hash, bool) {
	word = strings.ToLower(word)
	name := map[int]string{32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}[len(word)]
	return files.Hash{Sum: word, Type: name}, name != "" && strings.Trim(word, "0123456789abcdef") == ""
}

// ParseHash reads HEX, TYPE=HEX or TYPE:HEX.
func ParseHash(text string) (files.Hash, error) {
	name, digits, typed := strings.Cut(strings.Replace(text, ":", "=", 1), "=")
	if !typed {
		digits = text
	}
	hash, ok := hashOf(strings.TrimSpace(digits))
	if name = strings.ToLower(strings.TrimSpace(name)); !ok {
		return files.Hash{}, fmt.Errorf("Source hash %s format is invalid. Give an md5, sha1, sha224, sha256, sha384 or sha512 digest in hex, "+
			"alone or as <hash_type>=<hash>, or the path or URL of a file that holds one.", files.Redact(text))
	} else if typed && name != hash.Type {
		return files.Hash{}, fmt.Errorf("Invalid length (%d) for hash type '%s'. Either remove the hash type and simply use '%s' as the "+
			"source_hash, or change the hash type to '%s'", len(hash.Sum), name, hash.Sum, hash.Type)
	}
	return hash, nil
}

// fetchSmall returns a local copy of a file of digests or of a signature, which is fetched anew each time.
func (f *File) fetchSmall(ctx context.Context, location string) (string, error) {
	if files.IsWeb(location) {
		return f.client.Download(ctx, location, f.saltenv, files.WebOptions{SkipVerify: !f.VerifySSL})
	}
	return f.client.Cache(ctx, location, f.saltenv)
}

func (f *File) readHash(ctx context.Context) (files.Hash, error) {
	if !strings.Contains(f.Hash, "://") && !strings.HasPrefix(f.Hash, "/") {
		return ParseHash(f.Hash)
	}
	var list string
	local, err := f.fetchSmall(ctx, f.Hash)
	if err == nil {
		list, err = fsedit.ReadText(local)
	}
	if err != nil {
		return files.Hash{}, fmt.Errorf("Source hash file %s not found: %w", files.Redact(f.Hash), err)
	}
	signature := f.signatures.HashSignature
	if value.Truth(signature) {
		err = f.verify(ctx, f.Hash, local, signature)
	}
	if err == nil && signature == true {
		list, err = signedText(list)
	}
	if err != nil {
		return files.Hash{}, err
	}
	location, _, _ := strings.Cut(f.Location, "?")
	if hash, ok := findHash(list, f.HashName, path.Base(f.target), path.Base(location)); ok {
		return hash, nil
	}
	return files.Hash{}, fmt.Errorf("Source hash file %s holds no digest", files.Redact(f.Hash))
}

// findHash returns the digest on the line of the first name that has one, and otherwise the first digest of all.
func findHash(list string, names ...string) (files.Hash, bool) {
	for _, name := range append(names, "*") {
		for line := range strings.Lines(list) {
			line = strings.TrimSpace(line)
			before, ends := strings.CutSuffix(line, name)
			named := ends && strings.TrimRight(before, " \t\\/*") != before ||
				strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"\t") || strings.Contains(line, "("+name+")")
			if name == "" || name != "*" && !named {
				continue
			}
			for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
				if hash, ok := hashOf(word); ok {
					return hash, true
				}
			}
		}
	}
	return files.Hash{}, false
}
