// Package docs_test checks the manual against the code.
package docs_test

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../..")

	goBlockPattern      = regexp.MustCompile("(?s)```go\n(.*?)```")
	relativeLinkPattern = regexp.MustCompile(`\]\(([^)#: ]+)(?:#[^)]*)?\)`)
	indentationPattern  = regexp.MustCompile(`(?m)^[ \t]+`)
)

// readFiles returns the text of each file that has the extension, by path and without indentation.
func readFiles(t *testing.T, extension string) map[string]string {
	t.Helper()
	texts := make(map[string]string)
	err := fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != extension {
			return err
		}
		content, err := fs.ReadFile(repository, name)
		texts[name] = indentationPattern.ReplaceAllString(strings.ReplaceAll(string(content), "\r", ""), "")
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("read %d %s files; error: %v", len(texts), extension, err)
	}
	return texts
}

func TestGoBlocksAreExcerptsOfSourceFiles(t *testing.T) {
	sources := strings.Join(slices.Collect(maps.Values(readFiles(t, ".go"))), "")
	for name, text := range readFiles(t, ".md") {
		for _, match := range goBlockPattern.FindAllStringSubmatch(text, -1) {
			if block := match[1]; !strings.Contains(sources, block) {
				t.Errorf("%s: no Go file contains this block:\n%s", name, block)
			}
		}
	}
}

func TestRelativeLinksPointToExistingFiles(t *testing.T) {
	for name, text := range readFiles(t, ".md") {
		prose := goBlockPattern.ReplaceAllString(text, "")
		for _, match := range relativeLinkPattern.FindAllStringSubmatch(prose, -1) {
			if _, err := fs.Stat(repository, path.Join(path.Dir(name), match[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
