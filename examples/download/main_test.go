package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDemo(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo(t.Context(), &out))
	assert.Regexp(t, `\[(=+\|){5}=+\] 100% 16.0 MiB, resumes: 5\nsame bytes as on the server: true\n$`, out.String())
}

func TestOnlyWholeFilesAreKeptAndNoneIsReplaced(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/cut" {
			w.Header().Set("Content-Length", "100")
		}
		_, _ = io.WriteString(w, "abc")
	}))
	defer server.Close()
	t.Chdir(t.TempDir())

	require.ErrorIs(t, download(t.Context(), io.Discard, server.URL+"/cut", ""), io.ErrUnexpectedEOF)
	assert.NoFileExists(t, "cut")
	require.NoError(t, download(t.Context(), io.Discard, server.URL+"/whole", ""))
	require.ErrorIs(t, download(t.Context(), io.Discard, server.URL+"/cut", "whole"), os.ErrExist)
	got, err := os.ReadFile("whole")
	require.NoError(t, err)
	assert.Equal(t, "abc", string(got))
}
