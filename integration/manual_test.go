package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func manualPages(t *testing.T) (pages []string) {
	t.Helper()
	for _, glob := range []string{"../*.md", "../docs/*.md", "../docs/*/*.md"} {
		found, err := filepath.Glob(glob)
		harness.Check(t, err)
		pages = append(pages, found...)
	}
	return pages
}

var (
	markdownCode    = regexp.MustCompile("(?ms)^```.*?^```$")
	markdownLink    = regexp.MustCompile(`]\(([^):# ]*)(?:#([^) ]+))?\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor     = regexp.MustCompile(`[^\w -]`)
)

func prose(t *testing.T, page string) string {
	t.Helper()
	return markdownCode.ReplaceAllString(harness.Read(t, page), "")
}

func hasAnchor(text, anchor string) bool {
	for _, heading := range markdownHeading.FindAllStringSubmatch(text, -1) {
		if strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	for _, page := range manualPages(t) {
		for _, link := range markdownLink.FindAllStringSubmatch(prose(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which is missing", page, link[1])
			} else if link[2] != "" && !hasAnchor(prose(t, target), link[2]) {
				t.Errorf("%s links to %s#%s, which has no such heading", page, link[1], link[2])
			}
		}
	}
}

func TestTheManualsIndexHasEveryPage(t *testing.T) {
	t.Parallel()
	index := harness.Read(t, "../docs/README.md")
	for _, page := range manualPages(t) {
		name, inDocs := strings.CutPrefix(page, "../docs/")
		if inDocs && name != "README.md" && !strings.Contains(index, "("+name+")") {
			t.Errorf("docs/README.md does not list %s", name)
		}
	}
}
