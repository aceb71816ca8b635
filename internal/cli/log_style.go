package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
)

// style says which lines go to one place, and what they look like there.
type style struct {
	level            hclog.Level
	json             bool
	pattern, datefmt string // of Python's logging
}

func (s *style) line(name string, level hclog.Level, msg string, fields []any) string {
	if s.json {
		return jsonLine(name, level, msg, fields)
	}
	var message strings.Builder
	message.WriteString(msg)
	for i := 0; i+1 < len(fields); i += 2 {
		text := fmt.Sprint(fields[i+1])
		if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
			text = fmt.Sprintf("%q", text)
		}
		fmt.Fprintf(&message, " %v=%s", fields[i], text)
	}
	now := time.Now()
	var line strings.Builder
	for rest := s.pattern; rest != ""; {
		before, after, _ := strings.Cut(rest, "%(")
		line.WriteString(before)
		key, spec, _ := strings.Cut(after, ")")
		end := strings.IndexAny(spec, "sdf")
		if end < 0 {
			break
		}
		var field any = ""
		switch key {
		case "message", "colormsg":
			field = message.String()
		case "levelname", "colorlevel":
			field = strings.ToUpper(levelName(level))
		case "name", "colorname", "module":
			field = cmp.Or(name, "natron")
		case "asctime":
			field = now.Format(dateLayout(s.datefmt))
		case "jid":
			if i := slices.Index(fields, any("jid")); i >= 0 && i+1 < len(fields) {
				field = fmt.Sprintf("[JID: %v]", fields[i+1])
			}
		case "msecs":
			field = now.Nanosecond() / 1e6
		case "process", "colorprocess":
			field = os.Getpid()
		}
		width, _, _ := strings.Cut(spec[:end], ".")
		fmt.Fprintf(&line, "%"+width+"v", field)
		rest = spec[end+1:]
	}
	return line.String()
}

func dateLayout(format string) string {
	return strings.NewReplacer("%Y", "2006", "%y", "06", "%m", "01", "%d", "02", "%H", "15", "%M", "04", "%S", "05",
		"%b", "Jan", "%a", "Mon", "%z", "-0700", "%Z", "MST", "%F", "2006-01-02", "%T", "15:04:05").Replace(format)
}

func levelName(level hclog.Level) string {
	return strings.Replace(level.String(), "warn", "warning", 1)
}

// jsonLine keeps the fields in their order. One whose name is taken gets a _ behind it.
func jsonLine(name string, level hclog.Level, msg string, fields []any) string {
	fields = append([]any{"time", time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), "level", levelName(level), "part", cmp.Or(name, "natron"), "message", msg}, fields...)
	var keys, members []string
	for i := 0; i+1 < len(fields); i += 2 {
		key, v := fmt.Sprint(fields[i]), fields[i+1]
		for slices.Contains(keys, key) {
			key += "_"
		}
		switch v.(type) {
		case nil, bool, int, int64, uint32, uint64:
		default:
			v = fmt.Sprint(v)
		}
		pair, _ := json.Marshal(map[string]any{key: v}) // these types always encode
		keys, members = append(keys, key), append(members, string(pair[1:len(pair)-1]))
	}
	return "{" + strings.Join(members, ",") + "}"
}
