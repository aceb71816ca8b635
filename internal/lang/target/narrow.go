package target

import (
	"regexp"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// letters are the prefixes, in a compound target, of the kinds that depend on a minion's data.
var letters = map[string]string{"grain": "G", "grain_pcre": "P", "pillar": "I", "pillar_pcre": "J", "ipcidr": "S"}

// Narrow returns a target for those of some ids that match another. The ids are known to match one that goes by id.
func Narrow(tgt any, kind, delimiter string, ids []string) (narrow any, narrowKind string) {
	var words []string
	switch items, isList := value.Items(tgt); {
	case kind == "compound" && isList:
		words = texts(items)
	case kind == "compound":
		words = strings.Fields(value.Str(tgt))
	case kind == "nodegroup":
		words = []string{"N@" + value.Str(tgt)}
	case letters[kind] != "":
		if delimiter == ":" || kind == "ipcidr" {
			delimiter = ""
		}
		words = []string{letters[kind] + delimiter + "@" + value.Str(tgt)}
	default:
		return value.StringList(ids), "list"
	}
	quoted := make([]string, len(ids)) // L@ would split an id at a comma
	for i, id := range ids {
		quoted[i] = regexp.QuoteMeta(id)
	}
	among := "E@(?:" + strings.Join(quoted, "|") + ")$"
	return value.StringList(slices.Concat([]string{among, "and", "("}, words, []string{")"})), "compound"
}
