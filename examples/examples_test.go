package examples_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExamplesRun(t *testing.T) {
	for name, want := range map[string]string{
		"basic": `^server: POST {"item":"tea"} -> 503\nclient: attempt 1 failed; waiting 3\d\dms\n` +
			`server: POST {"item":"tea"} -> 429\nclient: attempt 2 failed; waiting 1(\.\d+)?s\n` +
			`server: POST {"item":"tea"} -> 201\nclient: 201 Created after 3 attempts\n$`,
		"perrequest": `^POST /orders: .* 1 \(unsafe\)\nPOST /search: .* 3 \(attempts\)\nPOST /payments: .* 2 \(attempts\)\n$`,
		"replicas":   `^all are well: a{20}\na goes bad:   [bc]{20}\n20 requests took 22 attempts\n$`,
		"upload":     `^file: stored 64 MiB on attempt 2\npipe: stored 64 MiB on attempt 2\n$`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := exec.CommandContext(t.Context(), "go", "run", "./"+name).Output()
			require.NoError(t, err)
			assert.Regexp(t, want, string(out))
		})
	}
}
