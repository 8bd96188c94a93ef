package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// files returns the text of the project's files whose path matches, by path.
func files(t *testing.T, pattern string) map[string]string {
	t.Helper()
	texts, match := map[string]string{}, regexp.MustCompile(pattern)
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !match.MatchString(filepath.ToSlash(path)) {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	return texts
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// Each snippet must be an excerpt of an example, which the tests compile and run.
func TestSnippetsAreExcerptsOfTestedCode(t *testing.T) {
	var tested strings.Builder
	for _, code := range files(t, `^\.\./((.*/)?example\w*_test|examples/.*)\.go$`) {
		tested.WriteString(squeeze(code))
	}
	snippet, found := regexp.MustCompile("(?s:```go\n(.*?)```)|(?m:^//\t(.*)$)"), 0
	for path, text := range files(t, `\.md$|^\.\./doc\.go$`) {
		for _, m := range snippet.FindAllStringSubmatch(text, -1) {
			found++
			if code := m[1] + m[2]; !strings.Contains(tested.String(), squeeze(code)) {
				t.Errorf("%s has a snippet that is in no example:\n%s", path, code)
			}
		}
	}
	assert.Greater(t, found, 10)
}

func TestLinksResolve(t *testing.T) {
	link := regexp.MustCompile(`\]\(([\w./-]+)[#)]`)
	for path, text := range files(t, `\.md$`) {
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), m[1]))
			assert.NoError(t, err, path)
		}
	}
}
