package jinja

import (
	"cmp"
	"context"
	"encoding/hex"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/python/value"
)

// saltSystemFilters look at the machine on which the template renders.
func saltSystemFilters() library {
	return library{
		"which(exe=None)": func(c *call) any {
			if !c.flag(0) {
				return nil
			}
			dirs := ":" + os.Getenv("PATH") + ":/sbin:/bin:/usr/sbin:/usr/bin:/usr/local/sbin:/usr/local/bin"
			for _, dir := range filepath.SplitList(dirs) {
				full := filepath.Join(dir, c.string(0))
				if info, err := os.Stat(full); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
					return full
				}
			}
			return nil
		},
		"is_empty(filename)": onString(func(name string) bool {
			info, err := os.Stat(name)
			return err == nil && info.Size() == 0
		}),
		"is_text_file(path, blocksize=512)": func(c *call) any {
			head, ok := readHead(c.string(0), min(MaxText, c.int(1)))
			return ok && !looksBinary(head)
		},
		"is_bin_file(path)": func(c *call) any {
			head, _ := readHead(c.string(0), 2048)
			return looksBinary(head)
		},
		"list_files(directory)": func(c *call) any {
			var names []any
			check(filepath.WalkDir(c.string(0), func(name string, _ fs.DirEntry, _ error) error {
				names = c.push(names, name)
				return nil
			}))
			return value.NewList(names...)
		},
		"file_hashsum(path, form='sha256', chunk_size=65536)": func(c *call) any {
			h := must(fileserver.NewHash(c.string(1)))
			if !must(os.Stat(c.string(0))).Mode().IsRegular() {
				fail("file_hashsum(): %s is not a regular file", c.string(0))
			}
			in := must(os.Open(c.string(0)))
			defer in.Close()
			c.outside(func() { must(io.Copy(h, in)) })
			return hex.EncodeToString(h.Sum(nil))
		},
		"get_uid(user=None)": func(c *call) any {
			if c.args[0] == nil {
				return os.Geteuid()
			}
			ctx, cancel := context.WithTimeout(c.ctx, 10*time.Second)
			defer cancel()
			out, _ := exec.CommandContext(ctx, "id", "-u", "--", c.string(0)).Output() // it knows directory users too
			if uid, err := strconv.Atoi(strings.TrimSpace(string(out))); err == nil {
				return uid
			}
			return nil
		},
		"http_query(url, method='GET', **kwargs)": func(c *call) any {
			keywords := c.keywords.Clone()
			keywords.Set("method", c.args[1])
			return c.callSalt("http.query", c.args[:1], keywords)
		},
		"strftime|date_format(date=None, format=None)": func(c *call) any {
			format, _ := c.args[1].(string)
			return strftime(c.date(c.args[0]), cmp.Or(format, "%Y-%m-%d"))
		},
	}
}

func readHead(name string, size int) (string, bool) {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	in, err := os.Open(name)
	if err != nil {
		return "", false
	}
	defer in.Close()
	head, err := io.ReadAll(io.LimitReader(in, int64(size)))
	return string(head), err == nil
}

// looksBinary holds for a NUL, or where over 30% is neither text nor UTF-8.
func looksBinary(head string) bool {
	odd := 0
	for _, r := range head {
		if r == utf8.RuneError || r < ' ' && !strings.ContainsRune("\n\r\t\b\f", r) {
			odd++
		}
	}
	return strings.Contains(head, "\x00") || odd*10 > len(head)*3
}
