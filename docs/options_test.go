package docs_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheTableListsEveryOption(t *testing.T) {
	names := func(path, pattern string) (found []string) {
		for _, text := range files(t, path) {
			for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
				found = append(found, m[1])
			}
		}
		return found
	}
	declared := names(`^\.\./\w+\.go$`, `(?m)^func ([A-Z]\w*)\(.*\) Option \{`)
	assert.NotEmpty(t, declared)
	assert.ElementsMatch(t, declared, names(`docs/options\.md$`, "(?m)^\\| \\[?`(\\w+)\\("))
}
